package(default_visibility = ["//tools/build:kernel_users"])

cc_library(
    name = "cuda",
    srcs = ["no_cuda.cc"],
    hdrs = ["cuda_backend.h"],
    deps = ["//kernels"],
)
