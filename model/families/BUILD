package(default_visibility = ["//tools/build:model_users"])

cc_library(
    name = "families",
    srcs = [
        "common.cc",
        "common.h",
        "config.cc",
        "families.cc",
        "generation.cc",
        "gguf_spec.cc",
        "rope.cc",
        "rope.h",
    ],
    hdrs = [
        "config.h",
        "families.h",
        "gguf_spec.h",
    ],
    deps = [
        "//kernels",
        "//model:spec",
        "//model/support:file",
        "//model/support:json",
        "//model/weights:checkpoint",
    ],
)
