package(default_visibility = ["//tools/build:engine_users"])

cc_library(
    name = "row_identity",
    srcs = ["row_identity.cc"],
    hdrs = ["row_identity.h"],
    deps = [
        "//engine:json",
        "//model/formats:digest",
    ],
)

cc_library(
    name = "row_reader",
    srcs = [
        "json_row.cc",
        "json_row.h",
        "row_reader.cc",
        "sheet.cc",
        "text_stream.cc",
    ],
    hdrs = [
        "row_reader.h",
        "sheet.h",
        "text_stream.h",
    ],
    deps = [
        "//engine:text_input",
        "//kernels:error",
        "//model/formats:ascii",
        "//model/formats:file",
        "//model/formats:json",
    ],
)

cc_library(
    name = "openai",
    srcs = ["openai.cc"],
    hdrs = ["openai.h"],
    deps = [
        ":row_reader",
        "//engine",
        "//engine:json",
        "//model",
    ],
)

cc_library(
    name = "job",
    srcs = [
        "job.cc",
        "journal.cc",
        "record_file.cc",
        "record_stream.cc",
        "task.cc",
    ],
    hdrs = [
        "channel.h",
        "job.h",
        "journal.h",
        "record_file.h",
        "record_stream.h",
        "task.h",
    ],
    deps = [
        ":openai",
        ":row_identity",
        ":row_reader",
        "//engine",
        "//engine:json",
        "//model",
        "//model/formats:ascii",
        "//model/formats:digest",
        "//model/formats:file",
    ],
)
