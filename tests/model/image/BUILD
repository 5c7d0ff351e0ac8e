cc_test(
    name = "image_test",
    size = "small",
    srcs = ["image_test.cc"],
    data = ["//tests/data/images"],
    deps = [
        "//kernels:error",
        "//model/formats:digest",
        "//model/image",
        "//tests/model/formats:scratch_folder",
        "//tools/build:gtest_main",
    ],
)
