package(default_visibility = ["//tests/kernels:__pkg__"])

cc_library(
    name = "machine",
    srcs = ["machine.cc"],
    hdrs = ["machine.h"],
    visibility = ["//tools/build:kernel_users"],
)

cc_library(
    name = "targets",
    hdrs = ["targets.h"],
    deps = ["@highway"],
)

cc_library(
    name = "thread_pool",
    srcs = ["thread_pool.cc"],
    hdrs = ["thread_pool.h"],
    implementation_deps = [
        "//kernels:error",
        "@highway",
    ],
    linkopts = ["-pthread"],
    visibility = ["//tools/build:kernel_users"],
)

cc_library(
    name = "cpu",
    srcs = [
        "attention.cc",
        "conv2d.cc",
        "cpu_backend.cc",
        "delta_net.cc",
        "embed.cc",
        "experts.cc",
        "experts.h",
        "gated_activation.cc",
        "matmul.cc",
        "ops.h",
        "packed_weight.cc",
        "packed_weight.h",
        "quantised_matmul.cc",
        "rms_norm.cc",
        "rope_store.cc",
        "sample.cc",
        "vectors-inl.h",
    ],
    hdrs = ["cpu_backend.h"],
    implementation_deps = [
        ":machine",
        ":targets",
        ":thread_pool",
        "@highway",
    ],
    visibility = ["//tools/build:kernel_users"],
    deps = ["//kernels"],
)
