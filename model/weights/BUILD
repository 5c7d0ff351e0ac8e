package(default_visibility = ["//tools/build:model_users"])

cc_library(
    name = "checkpoint",
    srcs = [
        "gguf.cc",
        "safetensors.cc",
    ],
    hdrs = [
        "checkpoint.h",
        "gguf.h",
        "safetensors.h",
    ],
    deps = [
        "//kernels:error",
        "//kernels:tensor",
        "//model/support:file",
        "//model/support:json",
    ],
)

cc_library(
    name = "quantise",
    srcs = ["quantise.cc"],
    hdrs = ["quantise.h"],
    # -O2 leaves the loops scalar, and a fused multiply-add would change codes.
    copts = [
        "-O3",
        "-ffp-contract=off",
    ],
    deps = ["//kernels:tensor"],
)

cc_library(
    name = "weights",
    srcs = [
        "decoder_weights.cc",
        "weight_store.cc",
    ],
    hdrs = [
        "decoder_weights.h",
        "weight_store.h",
    ],
    deps = [
        ":checkpoint",
        ":quantise",
        "//kernels",
        "//model:spec",
    ],
)
