load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:model_users"])

unity_library(
    name = "families",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//kernels",
        "//model:spec",
        "//model/support:ascii",
        "//model/support:config",
        "//model/support:file",
        "//model/support:json",
        "//model/weights:checkpoint",
    ],
)
