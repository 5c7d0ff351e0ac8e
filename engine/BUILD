package(default_visibility = ["//tools/build:engine_users"])

cc_library(
    name = "scheduler",
    srcs = [
        "page_allocator.cc",
        "scheduler.cc",
    ],
    hdrs = [
        "image_span.h",
        "page_allocator.h",
        "scheduler.h",
        "step_plan.h",
    ],
    deps = [
        "//kernels",
        "//model:spec",
    ],
)

cc_library(
    name = "engine",
    srcs = [
        "engine.cc",
        "executor.cc",
        "generation.cc",
        "scorer.cc",
        "stop_strings.cc",
    ],
    hdrs = [
        "engine.h",
        "executor.h",
        "generation.h",
        "request.h",
        "scorer.h",
        "stop_strings.h",
    ],
    deps = [
        ":scheduler",
        "//engine/constraint",
        "//model",
    ],
)

cc_library(
    name = "text_input",
    srcs = ["text_input.cc"],
    hdrs = ["text_input.h"],
    deps = [
        "//kernels:error",
        "//model/tokenizer:unicode",
    ],
)

cc_library(
    name = "json",
    srcs = [
        "prompt_images.cc",
        "request_fields.cc",
        "request_images.cc",
        "request_images.h",
        "request_json.cc",
        "result_json.cc",
    ],
    hdrs = [
        "prompt_images.h",
        "request_fields.h",
        "request_json.h",
        "result_json.h",
    ],
    deps = [
        ":engine",
        ":text_input",
        "//model",
        "//model/formats:digest",
        "//model/formats:json",
        "//model/image",
        "//model/tokenizer:unicode",
    ],
)
