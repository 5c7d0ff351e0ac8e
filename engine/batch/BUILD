package(default_visibility = ["//tools/build:engine_users"])

cc_library(
    name = "row_identity",
    srcs = ["row_identity.cc"],
    hdrs = ["row_identity.h"],
    deps = [
        "//engine:json",
        "//model/formats:digest",
        "//model/formats:json",
    ],
)
