exports_files(["docs/examples/recorded.jsonl"])

cc_binary(
    name = "rote",
    # A bundle keeps its libraries in ../lib. Unlike RUNPATH, RPATH also serves the libraries that they load.
    linkopts = ["-Wl,--disable-new-dtags,-rpath,$$ORIGIN/../lib"],
    visibility = ["//visibility:public"],
    deps = [
        "//kernels/cpu",
        "//kernels/cuda",
        "//tools/cli",
    ],
)
