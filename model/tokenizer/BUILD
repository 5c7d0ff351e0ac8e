load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:model_users"])

cc_library(
    name = "marked_text",
    hdrs = ["marked_text.h"],
    deps = ["//model/support:ascii"],
)

cc_library(
    name = "setting",
    srcs = ["setting.cc"],
    hdrs = [
        "file_limits.h",
        "setting.h",
    ],
    deps = [
        "//kernels:error",
        "//model/support:json",
        "//tools/build:fmt",
    ],
)

unity_library(
    name = "tokenizer",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "gguf_vocabulary.h",
            "file_limits.h",
            "marked_text.h",
            "setting.*",
            "tokenizer.h",
        ],
    ),
    hdrs = [
        "gguf_vocabulary.h",
        "tokenizer.h",
    ],
    implementation_deps = [
        ":setting",
        "//kernels:error",
        "//model/support:ascii",
        "//model/support:pcre",
        "//tools/build:fmt",
        "//tools/build:sentencepiece",
    ],
    deps = [
        ":marked_text",
        "//model/support:unicode",
        "//model/weights:checkpoint",
    ],
)
