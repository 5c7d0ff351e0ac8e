package(default_visibility = ["//tools/build:kernel_users"])

cc_library(
    name = "error",
    srcs = ["error.cc"],
    hdrs = ["error.h"],
    deps = ["//tools/build:fmt"],
)

cc_library(
    name = "tensor",
    srcs = [
        "dtype.cc",
        "quant/quantised.cc",
        "unaligned.h",
    ],
    hdrs = [
        "dtype.h",
        "quant/quantised.h",
        "tensor.h",
    ],
    # -O2 leaves the decoders' loops scalar.
    copts = ["-O3"],
    implementation_deps = [
        ":error",
        "@highway",
    ],
)

cc_library(
    name = "kernels",
    srcs = ["buffer_pool.cc"],
    hdrs = [
        "backend.h",
        "buffer_pool.h",
        "conv_shape.h",
        "sampling.h",
        "step.h",
    ],
    deps = [
        ":error",
        ":tensor",
    ],
)
