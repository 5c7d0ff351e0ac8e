cc_test(
    name = "generation_test",
    size = "small",
    srcs = ["generation_test.cc"],
    deps = [
        "//engine",
        "//tools/build:gtest_main",
    ],
)

cc_test(
    name = "scheduler_test",
    size = "small",
    srcs = ["scheduler_test.cc"],
    deps = [
        "//engine:scheduler",
        "//kernels",
        "//tools/build:gtest_main",
    ],
)
