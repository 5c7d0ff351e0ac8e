load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:engine_users"])

unity_library(
    name = "execute",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//engine/constraint",
        "//engine/request:resolved",
        "//engine/schedule",
        "//model",
    ],
)
