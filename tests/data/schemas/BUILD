filegroup(
    name = "schemas",
    srcs = ["cases.json"],
    visibility = ["//tests:__subpackages__"],
)
