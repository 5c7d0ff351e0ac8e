cc_test(
    name = "chat_template_test",
    srcs = ["chat_template_test.cc"],
    data = ["//tests/data/chat"],
    deps = [
        "//kernels:error",
        "//model/chat",
        "//model/support:json",
        "//tools/build:fmt",
        "//tools/build:gtest_main",
    ],
)
