# The tests of every Backend op. A binary that links them defines MakeTestBackend.
cc_library(
    name = "op_suite",
    testonly = True,
    srcs = [
        "attention_test.cc",
        "branch_test.cc",
        "conv2d_test.cc",
        "harness.cc",
        "hybrid_test.cc",
        "layer.cc",
        "layer_test.cc",
        "limits_test.cc",
        "random_linear.cc",
        "random_matrix.cc",
        "sample_test.cc",
    ],
    hdrs = [
        "harness.h",
        "layer.h",
        "random_linear.h",
        "random_matrix.h",
    ],
    deps = [
        "//kernels",
        "//tools/build:fmt",
        "//tools/build:gtest_main",
    ],
    alwayslink = True,
)

cc_test(
    name = "cpu_ops_test",
    timeout = "long",
    srcs = ["cpu_ops_test.cc"],
    deps = [
        ":op_suite",
        "//kernels/cpu",
        "//kernels/cpu:targets",
    ],
)

cc_test(
    name = "cuda_ops_test",
    srcs = ["cuda_ops_test.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":op_suite",
        "//kernels/cuda",
    ],
)

cc_test(
    name = "support_test",
    size = "small",
    srcs = ["support_test.cc"],
    data = ["//tests/data/quantised"],
    deps = [
        "//kernels",
        "//kernels/cpu:machine",
        "//kernels/cpu:thread_pool",
        "//tools/build:gtest_main",
    ],
)
