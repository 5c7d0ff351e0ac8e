cc_test(
    name = "marks_test",
    srcs = ["marks_test.cc"],
    deps = [
        "//model/jinja",
        "//tools/build:fmt",
        "//tools/build:gtest_main",
    ],
)
