load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:engine_users"])

unity_library(
    name = "draft",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//engine/answer",
        "//engine/execute",
        "//engine/schedule",
        "//model/support:unicode",
    ],
)
