# Made by tools/reference/image_cases.py.
filegroup(
    name = "images",
    testonly = True,
    srcs = glob(
        ["*"],
        exclude = ["BUILD"],
    ),
    visibility = ["//tests:__subpackages__"],
)
