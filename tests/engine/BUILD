cc_library(
    name = "fake_tokenizer",
    testonly = True,
    hdrs = ["fake_tokenizer.h"],
    deps = ["//model/tokenizer"],
)

cc_test(
    name = "constraint_test",
    size = "small",
    srcs = ["constraint_test.cc"],
    data = ["//tests/data/schemas"],
    deps = [
        ":fake_tokenizer",
        "//engine/constraint",
        "//kernels/cpu",
        "//tools/build:gtest_main",
    ],
)

cc_test(
    name = "draft_head_test",
    size = "small",
    srcs = ["draft_head_test.cc"],
    data = [
        "//tests/data/expected",
        "//tests/data/models",
    ],
    deps = [
        "//engine/execute",
        "//kernels/cpu",
        "//tools/build:gtest_main",
    ],
)

cc_test(
    name = "generation_test",
    size = "small",
    srcs = [
        "generation_test.cc",
        "thinking_test.cc",
    ],
    deps = [
        ":fake_tokenizer",
        "//engine",
        "//tools/build:gtest_main",
    ],
)

cc_test(
    name = "label_search_test",
    size = "small",
    srcs = ["label_search_test.cc"],
    deps = [
        ":fake_tokenizer",
        "//engine/answer",
        "//tools/build:gtest_main",
    ],
)

cc_test(
    name = "mutation_test",
    size = "medium",
    srcs = ["mutation_test.cc"],
    data = [
        "//:docs/examples/recorded.jsonl",
        "//tests/data/models",
        "//tests/data/stored",
    ],
    linkopts = ["-Wl,--wrap=_ZN4rote9Scheduler6CommitERKNS_8StepPlanESt4spanIKiLm18446744073709551615EE"],
    deps = [
        "//engine/check",
        "//kernels/cpu",
        "//tools/build:gtest_main",
    ],
)

cc_test(
    name = "overlap_test",
    size = "small",
    srcs = ["overlap_test.cc"],
    data = ["//tests/data/models"],
    deps = [
        "//engine",
        "//engine/request",
        "//kernels/cpu",
        "//tools/build:gtest_main",
    ],
)

cc_test(
    name = "scheduler_test",
    size = "small",
    srcs = ["scheduler_test.cc"],
    deps = [
        "//engine/schedule",
        "//kernels",
        "//tools/build:gtest_main",
    ],
)
