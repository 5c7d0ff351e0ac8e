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
    name = "safetensors_test",
    size = "small",
    srcs = ["safetensors_test.cc"],
    deps = [
        ":scratch_folder",
        "//model/formats:checkpoint",
    ],
)

cc_test(
    name = "json_test",
    size = "small",
    srcs = ["json_test.cc"],
    deps = [
        "//model/formats:json",
        "//tools/build:gtest_main",
    ],
)
