cc_binary(
    name = "write_tiles",
    srcs = ["write_tiles.cc"],
    deps = [
        "//kernels:error",
        "//model/vision",
        "//model/vision/image",
    ],
)
