cc_test(
    name = "channel_test",
    size = "small",
    srcs = ["channel_test.cc"],
    deps = [
        "//engine/batch:job",
        "//tools/build:gtest_main",
    ],
)
