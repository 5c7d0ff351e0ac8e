cc_test(
    name = "tokenizer_test",
    size = "small",
    srcs = ["tokenizer_test.cc"],
    data = ["//tests/data/tokenizers"],
    deps = [
        "//kernels:error",
        "//model/support:json",
        "//model/tokenizer",
        "//model/tokenizer:marked_text",
        "//tools/build:gtest_main",
    ],
)
