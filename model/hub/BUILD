load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:model_users"])

unity_library(
    name = "hub",
    srcs = [
        "cached_models.cc",
        "http.cc",
        "http.h",
        "hub.cc",
        "hub_cache.cc",
        "hub_cache.h",
        "hub_client.cc",
        "hub_client.h",
        "hub_name.cc",
        "listing.cc",
    ],
    hdrs = [
        "cached_models.h",
        "hub.h",
        "hub_name.h",
        "listing.h",
    ],
    deps = [
        "//kernels:error",
        "//model/support:ascii",
        "//model/support:digest",
        "//model/support:file",
        "//model/support:json",
        "//model/support:unicode",
        "//model/weights:checkpoint",
        "//tools/build:spdlog",
    ],
)
