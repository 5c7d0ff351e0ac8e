cc_test(
    name = "safetensors_test",
    size = "small",
    srcs = ["safetensors_test.cc"],
    deps = [
        "//model/weights:checkpoint",
        "//tests/model/support:scratch_folder",
    ],
)
