package(default_visibility = ["//tools/build:engine_users"])

cc_library(
    name = "resolved",
    hdrs = ["request.h"],
    deps = [
        "//engine:image_span",
        "//kernels",
        "//model/image",
    ],
)

cc_library(
    name = "request",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["request.h"],
    ),
    deps = [
        ":resolved",
        "//engine/constraint",
        "//model",
        "//model/formats:ascii",
        "//model/formats:digest",
        "//model/formats:json",
        "//model/image",
        "//model/tokenizer:unicode",
    ],
)
