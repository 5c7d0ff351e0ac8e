load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:model_users"])

unity_library(
    name = "chat",
    srcs = [
        "call_syntax.cc",
        "chat_template.cc",
        "template_files.cc",
        "template_files.h",
    ],
    hdrs = [
        "call_syntax.h",
        "chat_template.h",
    ],
    implementation_deps = [
        "//kernels:error",
        "//model/jinja",
        "//model/support:file",
        "//model/tokenizer:setting",
        "//model/weights:checkpoint",
        "//tools/build:fmt",
    ],
    deps = [
        "//model/support:json",
        "//model/tokenizer:marked_text",
    ],
)
