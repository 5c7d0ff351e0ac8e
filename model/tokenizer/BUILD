package(default_visibility = ["//tools/build:model_users"])

cc_library(
    name = "marked_text",
    hdrs = ["marked_text.h"],
)
