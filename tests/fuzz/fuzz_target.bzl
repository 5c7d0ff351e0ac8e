"""fuzz_target: a libFuzzer executable, and an ordinary test that replays its inputs."""

def fuzz_target(name, deps):
    """Builds NAME_fuzzer.cc into NAME_fuzzer, which only tools/fuzz can link, and NAME_test.

    Args:
      name: the target's name. Its inputs are in inputs/NAME.
      deps: the libraries that it calls.
    """
    native.cc_library(name = name, testonly = True, srcs = [name + "_fuzzer.cc"], deps = deps + [":fuzzer"], alwayslink = True)
    native.cc_binary(name = name + "_fuzzer", testonly = True, linkopts = ["-fsanitize=fuzzer"], tags = ["manual"], deps = [name])
    native.cc_test(
        name = name + "_test",
        size = "small",
        data = native.glob(["inputs/%s/*" % name]) + ["//tests/data/models"],
        env = {"ROTE_FUZZ_INPUTS": "tests/fuzz/inputs/" + name},
        deps = [name, ":replay"],
    )
