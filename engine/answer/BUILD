load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:engine_users"])

unity_library(
    name = "answer",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//engine/constraint",
        "//engine/execute",
        "//engine/request:resolved",
        "//model",
        "//model/support:ascii",
        "//model/support:json",
        "//model/support:unicode",
    ],
)
