cc_library(
    name = "scratch_folder",
    testonly = True,
    hdrs = ["scratch_folder.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//kernels:error",
        "//tools/build:gtest_main",
    ],
)

cc_test(
    name = "json_test",
    size = "small",
    srcs = ["json_test.cc"],
    deps = [
        "//model/support:json",
        "//tools/build:gtest_main",
    ],
)
