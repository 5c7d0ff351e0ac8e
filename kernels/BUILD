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
        "quant/formats.cc",
        "quant/iq3_grid.h",
        "quant/quantised.cc",
    ],
    hdrs = [
        "dtype.h",
        "quant/floats.h",
        "quant/layout.h",
        "quant/quantised.h",
        "tensor.h",
        "unaligned.h",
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
        "delta_net.h",
        "sampling.h",
        "step.h",
    ],
    deps = [
        ":error",
        ":tensor",
    ],
)
