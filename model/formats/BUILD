package(default_visibility = ["//tools/build:model_users"])

cc_library(
    name = "json",
    srcs = ["json.cc"],
    hdrs = ["json.h"],
    deps = ["//kernels:error"],
)

cc_library(
    name = "file",
    srcs = ["file.cc"],
    hdrs = ["file.h"],
    deps = ["//kernels:error"],
)

cc_library(
    name = "checkpoint",
    srcs = ["safetensors.cc"],
    hdrs = [
        "checkpoint.h",
        "safetensors.h",
    ],
    deps = [
        ":file",
        ":json",
        "//kernels:error",
        "//kernels:tensor",
    ],
)
