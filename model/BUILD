package(default_visibility = ["//tools/build:model_users"])

cc_library(
    name = "spec",
    hdrs = ["spec.h"],
    deps = ["//kernels"],
)

cc_library(
    name = "decoder",
    srcs = ["decoder.cc"],
    hdrs = ["decoder.h"],
    deps = [
        ":spec",
        "//kernels",
        "//model/weights",
    ],
)

cc_library(
    name = "model",
    srcs = [
        "fingerprint.cc",
        "model.cc",
    ],
    hdrs = [
        "fingerprint.h",
        "model.h",
    ],
    deps = [
        ":decoder",
        "//model/chat",
        "//model/families",
        "//model/hub",
        "//model/support:digest",
        "//model/support:file",
        "//model/tokenizer",
        "//model/vision",
        "//model/weights:checkpoint",
    ],
)
