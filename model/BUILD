package(default_visibility = ["//tools/build:model_users"])

cc_library(
    name = "spec",
    hdrs = ["spec.h"],
    deps = ["//kernels"],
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
    name = "decoder",
    srcs = [
        "decoder.cc",
        "decoder_weights.cc",
        "weights.cc",
    ],
    hdrs = [
        "decoder.h",
        "decoder_weights.h",
        "weights.h",
    ],
    deps = [
        ":quantise",
        ":spec",
        "//kernels",
        "//model/formats:checkpoint",
    ],
)

cc_library(
    name = "model",
    srcs = [
        "fingerprint.cc",
        "model.cc",
    ],
    hdrs = [
        "fingerprint.h",
        "model.h",
    ],
    deps = [
        ":decoder",
        "//model/chat",
        "//model/families",
        "//model/formats:checkpoint",
        "//model/formats:digest",
        "//model/formats:file",
        "//model/formats:hub",
        "//model/tokenizer",
        "//model/vision",
    ],
)
