load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:engine_users"])

cc_library(
    name = "image_span",
    hdrs = ["image_span.h"],
)

unity_library(
    name = "schedule",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["image_span.h"],
    ),
    deps = [
        ":image_span",
        "//kernels",
        "//model/support:digest",
    ],
)
