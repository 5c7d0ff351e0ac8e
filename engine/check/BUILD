package(default_visibility = ["//tools/build:engine_users"])

cc_library(
    name = "check",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    implementation_deps = ["//model/formats:pcre"],
    deps = [
        "//engine",
        "//engine:json",
        "//engine:text_input",
        "//engine/batch:openai",
        "//engine/batch:row_identity",
        "//engine/batch:row_reader",
        "//engine/constraint",
    ],
)
