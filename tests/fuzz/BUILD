load(":fuzz_target.bzl", "fuzz_target")

cc_library(
    name = "fuzzer",
    testonly = True,
    srcs = ["fuzzer.cc"],
    hdrs = ["fuzzer.h"],
    textual_hdrs = ["round_trip.h"],
    deps = ["//kernels:error"],
    alwayslink = True,
)

cc_library(
    name = "replay",
    testonly = True,
    srcs = ["replay_test.cc"],
    deps = [
        ":fuzzer",
        "//tools/build:gtest_main",
    ],
    alwayslink = True,
)

# Each NAME_fuzzer.cc, and the libraries that it calls.
TARGETS = {
    "api_call": ["//engine/server"],
    "batch_rows": ["//engine/rows"],
    "gguf": ["//model"],
    "jinja": ["//model/chat"],
    "journal": ["//engine/batch:job"],
    "quantised": ["//model/weights:checkpoint"],
    "safetensors": ["//model/weights:checkpoint"],
    "schema": ["//engine/constraint"],
    "tokenizer": ["//model/tokenizer"],
}

[fuzz_target(
    name = name,
    deps = deps,
) for name, deps in TARGETS.items()]
