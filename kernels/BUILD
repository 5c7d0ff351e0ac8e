package(default_visibility = ["//tools/build:kernel_users"])

cc_library(
    name = "error",
    srcs = ["error.cc"],
    hdrs = ["error.h"],
    deps = ["//tools/build:fmt"],
)

cc_library(
    name = "tensor",
    srcs = ["dtype.cc"],
    hdrs = [
        "dtype.h",
        "tensor.h",
    ],
    implementation_deps = ["@highway"],
)

cc_library(
    name = "kernels",
    srcs = ["buffer_pool.cc"],
    hdrs = [
        "backend.h",
        "buffer_pool.h",
        "sampling.h",
        "step.h",
    ],
    deps = [
        ":error",
        ":tensor",
    ],
)
