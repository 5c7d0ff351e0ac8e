load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:engine_users"])

unity_library(
    name = "job",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//engine",
        "//engine/answer",
        "//engine/constraint",
        "//engine/request",
        "//engine/rows",
        "//kernels:error",
        "//model",
        "//model/support:ascii",
        "//model/support:digest",
        "//model/support:file",
        "//model/support:json",
        "//model/support:unicode",
        "//model/weights:checkpoint",
    ],
)
