load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:model_users"])

unity_library(
    name = "vision",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//kernels",
        "//model:rope_table",
        "//model/families",
        "//model/hub",
        "//model/support:ascii",
        "//model/support:file",
        "//model/tokenizer",
        "//model/vision/image",
        "//model/weights",
    ],
)
