load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:model_users"])

unity_library(
    name = "checkpoint",
    srcs = [
        "folder_checkpoint.cc",
        "gguf.cc",
        "quantisation_config.cc",
        "quantised_matrix.cc",
        "quantised_matrix.h",
        "safetensors.cc",
    ],
    hdrs = [
        "checkpoint.h",
        "gguf.h",
        "quantisation_config.h",
        "safetensors.h",
        "shares.h",
    ],
    deps = [
        "//kernels:error",
        "//kernels:tensor",
        "//model/support:ascii",
        "//model/support:config",
        "//model/support:file",
        "//model/support:json",
    ],
)

cc_library(
    name = "adapter",
    srcs = ["adapter.cc"],
    hdrs = ["adapter.h"],
    copts = ["-O3"],  # -O2 leaves the merge's loop scalar.
    deps = [
        ":checkpoint",
        "//model/support:config",
        "//model/support:file",
        "//model/support:regex",
        "//model/support:unicode",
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
    deps = [
        ":checkpoint",
        "//kernels:tensor",
    ],
)

unity_library(
    name = "weights",
    srcs = [
        "decoder_weights.cc",
        "draft_head_weights.cc",
        "layer_weights.cc",
        "weight_store.cc",
    ],
    hdrs = [
        "decoder_weights.h",
        "draft_head_weights.h",
        "layer_weights.h",
        "weight_store.h",
    ],
    deps = [
        ":checkpoint",
        ":quantise",
        "//kernels",
        "//model:spec",
    ],
)
