package(default_visibility = ["//tools/build:model_users"])

cc_library(
    name = "families",
    srcs = [
        "common.cc",
        "common.h",
        "config.cc",
        "families.cc",
        "generation.cc",
        "rope.cc",
        "rope.h",
    ],
    hdrs = [
        "config.h",
        "families.h",
    ],
    deps = [
        "//kernels",
        "//model:spec",
        "//model/formats:file",
        "//model/formats:json",
        "//tools/build:spdlog",
    ],
)
