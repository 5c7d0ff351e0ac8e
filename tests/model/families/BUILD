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
        "//model/support:json",
        "//tests/model/support:scratch_folder",
    ],
)
