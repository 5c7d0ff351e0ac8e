package(default_visibility = ["//tools/build:engine_users"])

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
    deps = ["//kernels"],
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
        "//model",
    ],
)
