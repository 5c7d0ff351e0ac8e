package(default_visibility = ["//tools/build:engine_users"])

cc_library(
    name = "engine",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//engine/answer",
        "//engine/constraint",
        "//engine/draft",
        "//engine/execute",
        "//engine/request:resolved",
        "//engine/schedule",
        "//model",
    ],
)
