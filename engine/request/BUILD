load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:engine_users"])

cc_library(
    name = "resolved",
    hdrs = [
        "request.h",
        "tool_use.h",
    ],
    deps = [
        "//engine/schedule:image_span",
        "//kernels",
        "//model/chat",
        "//model/vision/image",
    ],
)

unity_library(
    name = "request",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = [
            "request.h",
            "tool_use.h",
        ],
    ),
    deps = [
        ":resolved",
        "//engine/constraint",
        "//model",
        "//model/support:ascii",
        "//model/support:digest",
        "//model/support:json",
        "//model/support:unicode",
        "//model/vision/image",
    ],
)
