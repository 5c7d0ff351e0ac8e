filegroup(
    name = "models",
    testonly = True,
    srcs = glob([
        "*/*",
        "*.gguf",
    ]),
    visibility = ["//tests:__subpackages__"],
)
