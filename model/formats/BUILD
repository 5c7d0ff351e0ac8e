package(default_visibility = ["//tools/build:model_users"])

cc_library(
    name = "ascii",
    hdrs = ["ascii.h"],
)

cc_library(
    name = "pcre",
    hdrs = ["pcre.h"],
    deps = ["//tools/build:pcre2"],
)

cc_library(
    name = "json",
    srcs = [
        "json.cc",
        "json_events.h",
        "json_text.cc",
    ],
    hdrs = [
        "json.h",
        "json_text.h",
    ],
    deps = [
        ":ascii",
        ":file",
        "//kernels:error",
        "//model/tokenizer:unicode",
    ],
)

cc_library(
    name = "file",
    srcs = ["file.cc"],
    hdrs = ["file.h"],
    deps = ["//kernels:error"],
)

cc_library(
    name = "digest",
    srcs = ["digest.cc"],
    hdrs = ["digest.h"],
    deps = [
        "//kernels:error",
        "//tools/build:crypto",
    ],
)

cc_library(
    name = "checkpoint",
    srcs = [
        "gguf.cc",
        "safetensors.cc",
    ],
    hdrs = [
        "checkpoint.h",
        "gguf.h",
        "safetensors.h",
    ],
    deps = [
        ":file",
        ":json",
        "//kernels:error",
        "//kernels:tensor",
    ],
)

cc_library(
    name = "hub",
    srcs = [
        "http.cc",
        "http.h",
        "hub.cc",
        "hub_cache.cc",
        "hub_cache.h",
        "hub_client.cc",
        "hub_client.h",
    ],
    hdrs = ["hub.h"],
    deps = [
        ":ascii",
        ":checkpoint",
        ":digest",
        ":file",
        ":json",
        "//kernels:error",
        "//model/tokenizer:unicode",
        "//tools/build:spdlog",
    ],
)
