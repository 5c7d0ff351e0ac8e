load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:model_users"])

cc_library(
    name = "ascii",
    hdrs = [
        "ascii.h",
        "near_miss.h",
    ],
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
    name = "file",
    srcs = ["file.cc"],
    hdrs = [
        "file.h",
        "folder_files.h",
    ],
    deps = ["//kernels:error"],
)

unity_library(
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
        ":unicode",
        "//kernels:error",
    ],
)

cc_library(
    name = "pcre",
    hdrs = ["pcre.h"],
    deps = ["//tools/build:pcre2"],
)

cc_library(
    name = "unicode",
    srcs = ["unicode.cc"],
    hdrs = ["unicode.h"],
    implementation_deps = ["//tools/build:utf8proc"],
)

cc_library(
    name = "config",
    srcs = ["config.cc"],
    hdrs = ["config.h"],
    deps = [
        ":json",
        "//kernels:error",
    ],
)

cc_library(
    name = "regex",
    srcs = ["regex.cc"],
    hdrs = ["regex.h"],
    implementation_deps = [":pcre"],
    deps = ["//kernels:error"],
)
