load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:engine_users"])

unity_library(
    name = "constraint",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//kernels",
        "//kernels:error",
        "//kernels:tensor",
        "//kernels/cpu:machine",
        "//kernels/cpu:thread_pool",
        "//model",
        "//model/support:ascii",
        "//model/support:digest",
        "//model/support:json",
        "//model/support:unicode",
        "//model/tokenizer",
    ],
)
