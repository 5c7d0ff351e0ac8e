load("//tools/build:cuda.bzl", "cuda_library")

cc_library(
    name = "interface",
    hdrs = ["cuda_backend.h"],
    deps = ["//kernels"],
)

cuda_library(
    name = "with_toolkit",
    srcs = glob(["**/*.cu"]),
    hdrs = glob(["**/*.cuh"]),
    deps = [":interface"],
)

cc_library(
    name = "without_toolkit",
    srcs = ["no_cuda.cc"],
    deps = [":interface"],
)

cc_library(
    name = "cuda",
    hdrs = ["cuda_backend.h"],
    visibility = ["//tools/build:kernel_users"],
    deps = select({
        "@cuda//:found": [":with_toolkit"],
        "//conditions:default": [":without_toolkit"],
    }),
)
