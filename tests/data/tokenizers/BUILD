# Made by tools/reference/tokenizer_cases.py and config_token_cases.py.
filegroup(
    name = "tokenizers",
    testonly = True,
    srcs = glob(
        ["**"],
        exclude = ["BUILD"],
    ),
    visibility = ["//tests:__subpackages__"],
)
