cc_test(
    name = "image_test",
    size = "small",
    srcs = ["image_test.cc"],
    data = ["//tests/data/images"],
    deps = [
        "//kernels:error",
        "//model/support:digest",
        "//model/vision/image",
        "//tests/model/support:scratch_folder",
        "//tools/build:gtest_main",
    ],
)
