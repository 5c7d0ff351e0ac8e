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
        "//model/tokenizer:setting",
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
    visibility = ["//tests/model/chat:__pkg__"],
    deps = [
        "//model/tokenizer:marked_text",
        "//model/tokenizer:unicode",
        "//tools/build:fmt",
        "//tools/build:utf8proc",
    ],
)
