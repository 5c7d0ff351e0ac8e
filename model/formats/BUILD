package(default_visibility = ["//tools/build:model_users"])

cc_library(
    name = "json",
    srcs = ["json.cc"],
    hdrs = ["json.h"],
    deps = ["//kernels:error"],
)
