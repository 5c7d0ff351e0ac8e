package(default_visibility = ["//tools/build:model_users"])

cc_library(
    name = "spec",
    hdrs = ["spec.h"],
    deps = ["//kernels"],
)
