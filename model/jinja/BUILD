load("//tools/build:unity.bzl", "unity_library")

package(default_visibility = ["//tools/build:model_users"])

unity_library(
    name = "jinja",
    srcs = [
        "budget.cc",
        "evaluator.cc",
        "filters.cc",
        "lexer.cc",
        "lexer.h",
        "members.cc",
        "operators.cc",
        "operators.h",
        "parser.cc",
        "predicates.cc",
        "predicates.h",
        "printing.cc",
        "printing.h",
        "text.cc",
        "value.cc",
    ],
    hdrs = [
        "budget.h",
        "evaluator.h",
        "failure.h",
        "filters.h",
        "members.h",
        "parser.h",
        "text.h",
        "value.h",
    ],
    deps = [
        "//model/support:unicode",
        "//model/tokenizer:marked_text",
        "//tools/build:fmt",
        "//tools/build:utf8proc",
    ],
)
