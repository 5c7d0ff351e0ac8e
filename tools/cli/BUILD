load("//tools/build:unity.bzl", "unity_library")

unity_library(
    name = "cli",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//:__pkg__"],
    deps = [
        "//engine",
        "//engine/batch:job",
        "//engine/check",
        "//engine/request",
        "//engine/rows",
        "//engine/server",
        "//kernels/cpu",
        "//kernels/cuda",
        "//model",
        "//model/support:ascii",
        "//model/support:file",
        "//model/vision/image",
        "//tools/bench",
        "//tools/build:edit",
        "//tools/build:spdlog",
    ],
)
