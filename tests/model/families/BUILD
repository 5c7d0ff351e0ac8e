cc_test(
    name = "families_test",
    size = "small",
    srcs = ["families_test.cc"],
    data = [
        "//tests/data/expected",
        "//tests/data/models",
    ],
    deps = [
        "//model/families",
        "//model/formats:json",
        "//tests/model/formats:scratch_folder",
    ],
)
