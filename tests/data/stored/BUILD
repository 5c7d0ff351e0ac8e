filegroup(
    name = "stored",
    testonly = True,
    srcs = glob(["*/*"]),
    visibility = ["//tests:__subpackages__"],
)
