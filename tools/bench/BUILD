cc_binary(
    name = "conv2d",
    srcs = ["conv2d.cc"],
    deps = [
        "//kernels/cuda",
        "//tools/build:fmt",
    ],
)
