filegroup(
    name = "quantised",
    testonly = True,
    srcs = glob([
        "*.bin",
        "*/*",
    ]),
    visibility = ["//tests:__subpackages__"],
)
