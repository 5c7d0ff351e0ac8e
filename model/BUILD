load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:model_users"])

cc_library(
    name = "spec",
    hdrs = ["spec.h"],
    deps = ["//kernels"],
)

cc_library(
    name = "rope_table",
    srcs = ["rope_table.cc"],
    hdrs = ["rope_table.h"],
    deps = [":spec"],
)

cc_library(
    name = "decoder",
    srcs = ["decoder.cc"],
    hdrs = ["decoder.h"],
    deps = [
        ":rope_table",
        ":spec",
        "//kernels",
        "//model/weights",
    ],
)

unity_library(
    name = "model",
    srcs = [
        "fingerprint.cc",
        "model.cc",
        "thinking_marks.cc",
    ],
    hdrs = [
        "fingerprint.h",
        "model.h",
        "thinking_marks.h",
    ],
    deps = [
        ":decoder",
        "//model/chat",
        "//model/families",
        "//model/hub",
        "//model/support:digest",
        "//model/support:file",
        "//model/tokenizer",
        "//model/vision",
        "//model/weights:adapter",
        "//model/weights:checkpoint",
    ],
)
