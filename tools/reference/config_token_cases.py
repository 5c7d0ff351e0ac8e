"""Writes the ids that AutoTokenizer gives tokens that tiny-llama's tokenizer.json lacks and a config file lists."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

Object = dict[str, Any]

MODEL = Path("tests/data/models/tiny-llama")
CONFIG = "tokenizer_config.json"
TEXT = "a <tool> b<|extra|> <pad><|im_end|>"


def listed(content: str, **flags: bool) -> Object:
    return (
        {"content": content}
        | dict.fromkeys(["lstrip", "rstrip", "normalized", "single_word", "special"], False)
        | flags
    )


CHANGES: dict[str, dict[str, Object]] = {
    "one token": {CONFIG: {"added_tokens_decoder": {"384": listed("<tool>")}}},
    "out of order, with a gap and flags": {
        CONFIG: {
            "added_tokens_decoder": {"390": listed("<tool>", lstrip=True), "384": listed("<|extra|>", special=True)}
        }
    },
    "named for a role": {CONFIG: {"pad_token": "<pad>", "additional_special_tokens": ["<|extra|>"]}},
    "the older file": {"added_tokens.json": {"<|extra|>": 385, "<tool>": 384}},
}


def ids_after(files: dict[str, Object]) -> list[int]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(MODEL, Path(scratch, "model"), copy_function=shutil.copyfile)
        for name, changes in files.items():
            path = folder / name
            path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))
        return list(AutoTokenizer.from_pretrained(folder).encode(TEXT))


def main() -> None:
    cases = [{"name": name, "files": files, "text": TEXT, "ids": ids_after(files)} for name, files in CHANGES.items()]
    Path("tests/data/tokenizers/config_tokens.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")


if __name__ == "__main__":
    main()
