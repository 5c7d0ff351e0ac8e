filegroup(
    name = "models",
    testonly = True,
    srcs = glob(["*/*"]),
    visibility = ["//tests:__subpackages__"],
)
