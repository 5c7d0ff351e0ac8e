load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:engine_users"])

unity_library(
    name = "check",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    implementation_deps = ["//model/support:regex"],
    deps = [
        "//engine",
        "//engine/constraint",
        "//engine/request",
        "//engine/request:resolved",
        "//engine/rows",
        "//kernels:error",
        "//model/support:json",
        "//model/support:unicode",
    ],
)
