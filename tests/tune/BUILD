cc_binary(
    name = "tune",
    testonly = True,
    srcs = ["tune.cc", "harness.cc", "harness.h", "random_matrix.cc", "random_matrix.h"],
    deps = ["//kernels", "//kernels/cuda", "//tools/build:fmt", "//tools/build:gtest_main"],
)
