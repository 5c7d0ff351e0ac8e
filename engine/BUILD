load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:engine_users"])

unity_library(
    name = "engine",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//engine/answer",
        "//engine/constraint",
        "//engine/draft",
        "//engine/execute",
        "//engine/request:resolved",
        "//engine/schedule",
        "//model",
    ],
)
