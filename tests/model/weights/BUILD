cc_test(
    name = "safetensors_test",
    size = "small",
    srcs = ["safetensors_test.cc"],
    deps = [
        "//model/weights:checkpoint",
        "//tests/model/support:scratch_folder",
    ],
)

cc_test(
    name = "quantised_matrix_test",
    size = "small",
    srcs = ["quantised_matrix_test.cc"],
    data = ["//tests/data/quantised"],
    deps = [
        "//model/weights:checkpoint",
        "//tools/build:gtest_main",
    ],
)
