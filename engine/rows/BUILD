package(default_visibility = ["//tools/build:engine_users"])

cc_library(
    name = "rows",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//engine/request",
        "//kernels:error",
        "//model/formats:ascii",
        "//model/formats:digest",
        "//model/formats:file",
        "//model/formats:json",
        "//model/image",
        "//model/tokenizer:unicode",
    ],
)
