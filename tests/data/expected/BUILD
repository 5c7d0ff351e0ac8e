filegroup(
    name = "expected",
    testonly = True,
    srcs = glob(["*.json"]),
    visibility = ["//tests:__subpackages__"],
)
