package(default_visibility = ["//tools/build:model_users"])

cc_library(
    name = "vision",
    srcs = [
        "connector.cc",
        "connectors.h",
        "gemma3.cc",
        "idefics3.cc",
        "siglip.cc",
        "vision_encoder.cc",
    ],
    hdrs = [
        "connector.h",
        "siglip.h",
        "vision_encoder.h",
    ],
    deps = [
        "//kernels",
        "//model/families",
        "//model/support:file",
        "//model/vision/image",
        "//model/weights",
    ],
)
