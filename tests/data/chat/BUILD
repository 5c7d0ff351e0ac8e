filegroup(
    name = "chat",
    testonly = True,
    srcs = glob(["*.json"]),
    visibility = ["//tests:__subpackages__"],
)
