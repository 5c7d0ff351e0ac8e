package(default_visibility = ["//tools/build:engine_users"])

cc_library(
    name = "job",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//engine",
        "//engine/request",
        "//engine/rows",
        "//model",
        "//model/support:ascii",
        "//model/support:digest",
        "//model/support:file",
    ],
)
