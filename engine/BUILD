package(default_visibility = ["//tools/build:engine_users"])

cc_library(
    name = "image_span",
    hdrs = ["image_span.h"],
)

cc_library(
    name = "scheduler",
    srcs = [
        "page_allocator.cc",
        "scheduler.cc",
    ],
    hdrs = [
        "page_allocator.h",
        "scheduler.h",
        "step_plan.h",
    ],
    deps = [
        ":image_span",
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
        "scorer.h",
        "stop_strings.h",
    ],
    deps = [
        ":scheduler",
        "//engine/constraint",
        "//engine/request:resolved",
        "//model",
    ],
)
