cc_library(
    name = "timing",
    hdrs = ["timing.h"],
)

cc_library(
    name = "bench",
    srcs = [
        "ceilings.cc",
        "rates.cc",
    ],
    hdrs = [
        "ceilings.h",
        "rates.h",
    ],
    visibility = ["//tools/cli:__pkg__"],
    deps = [
        ":timing",
        "//engine",
    ],
)

cc_binary(
    name = "conv2d",
    srcs = ["conv2d.cc"],
    deps = [
        ":timing",
        "//kernels/cuda",
        "//tools/build:fmt",
    ],
)
