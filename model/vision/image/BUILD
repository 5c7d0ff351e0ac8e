load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:model_users"])

unity_library(
    name = "image",
    srcs = [
        "formats.cc",
        "formats.h",
        "image.cc",
        "resize.cc",
        "source.cc",
    ],
    hdrs = [
        "image.h",
        "resize.h",
        "source.h",
    ],
    deps = [
        "//kernels:error",
        "//model/support:ascii",
        "//model/support:file",
        "//tools/build:jpeg",
        "//tools/build:png",
        "//tools/build:webp",
    ],
)
