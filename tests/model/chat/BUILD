cc_test(
    name = "chat_template_test",
    srcs = ["chat_template_test.cc"],
    data = ["//tests/data/chat"],
    deps = [
        "//kernels:error",
        "//model/chat",
        "//model/formats:json",
        "//tools/build:fmt",
        "//tools/build:gtest_main",
    ],
)

cc_test(
    name = "marks_test",
    srcs = ["marks_test.cc"],
    deps = [
        "//model/chat:jinja",
        "//tools/build:fmt",
        "//tools/build:gtest_main",
    ],
)
