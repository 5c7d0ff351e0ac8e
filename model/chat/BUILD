package(default_visibility = ["//tools/build:model_users"])

cc_library(
    name = "chat",
    srcs = [
        "chat_template.cc",
        "template_files.cc",
        "template_files.h",
    ],
    hdrs = ["chat_template.h"],
    implementation_deps = [
        ":jinja",
        "//kernels:error",
        "//model/formats:checkpoint",
        "//tools/build:fmt",
    ],
    deps = [
        "//model/formats:json",
        "//model/tokenizer:marked_text",
    ],
)

cc_library(
    name = "jinja",
    srcs = [
        "evaluator.cc",
        "filters.cc",
        "filters.h",
        "lexer.cc",
        "lexer.h",
        "members.cc",
        "members.h",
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
        "evaluator.h",
        "failure.h",
        "parser.h",
        "text.h",
        "value.h",
    ],
    visibility = ["//visibility:private"],
    deps = [
        "//model/tokenizer:marked_text",
        "//tools/build:fmt",
        "//tools/build:utf8proc",
    ],
)
