package(default_visibility = ["//tools/build:engine_users"])

cc_library(
    name = "draft",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    deps = [
        "//engine/answer",
        "//engine/execute",
        "//engine/schedule",
        "//model/support:unicode",
    ],
)
