package(default_visibility = ["//tools/build:model_users"])

cc_library(
    name = "marked_text",
    hdrs = ["marked_text.h"],
)

cc_library(
    name = "tokenizer",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "gguf_vocabulary.h",
            "marked_text.h",
            "tokenizer.h",
        ],
    ),
    hdrs = [
        "gguf_vocabulary.h",
        "tokenizer.h",
    ],
    implementation_deps = [
        "//kernels:error",
        "//model/formats:json",
        "//tools/build:fmt",
        "//tools/build:pcre2",
        "//tools/build:sentencepiece",
        "//tools/build:utf8proc",
    ],
    deps = [
        ":marked_text",
        "//model/formats:checkpoint",
    ],
)
