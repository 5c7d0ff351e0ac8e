package(default_visibility = ["//tools/build:model_users"])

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
