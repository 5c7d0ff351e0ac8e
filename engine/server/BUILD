load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:engine_users"])

cc_library(
    name = "http",
    srcs = ["http.cc"],
    hdrs = ["http.h"],
    deps = [
        "//kernels:error",
        "@httplib",
    ],
)

unity_library(
    name = "server",
    srcs = glob(
        ["*.cc"],
        exclude = ["http.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        ":http",
        "//engine",
        "//engine/request",
        "//engine/rows",
        "//model",
        "//model/support:ascii",
        "//model/support:digest",
    ],
)
