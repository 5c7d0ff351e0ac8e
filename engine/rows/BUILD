load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:engine_users"])

unity_library(
    name = "rows",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//engine/request",
        "//kernels:error",
        "//model/support:ascii",
        "//model/support:digest",
        "//model/support:file",
        "//model/support:json",
        "//model/support:unicode",
        "//model/vision/image",
    ],
)
