"""Runs llama.cpp's converter on a tiny checkpoint."""

import argparse
import importlib
import json
import sys
from pathlib import Path
from typing import Any
from unittest import mock


def find_converter(description: str | None) -> None:
    """From the command line, whose one argument is llama.cpp's source folder."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    sys.path.insert(0, str(parser.parse_args().source))


def convert(folder: Path, output: Path, *flags: str) -> None:
    """With the converter as it is, but that it does not know the tiny vocabularies, and most models have none."""

    def write_vocabulary(model: Any) -> None:
        if (folder / "tokenizer_config.json").exists():
            model._set_vocab_gpt2()
            return
        model.gguf_writer.add_tokenizer_model("no_vocab")
        model.gguf_writer.add_vocab_size(json.loads((folder / "config.json").read_text())["vocab_size"])

    def write_metadata(model: Any, vocab_only: bool) -> None:
        model.set_vocab = lambda: write_vocabulary(model)
        prepare_metadata(model, vocab_only)

    converter = importlib.import_module("convert_hf_to_gguf")
    text_model = importlib.import_module("conversion.base").TextModel
    prepare_metadata = text_model.prepare_metadata
    arguments = ["", str(folder), "--outtype", "bf16", "--model-name", output.stem, "--outfile", str(output), *flags]
    with (
        mock.patch("sys.argv", arguments),
        mock.patch.object(text_model, "prepare_metadata", write_metadata),
        mock.patch.object(text_model, "get_vocab_base_pre", lambda *_: "gpt-2"),
    ):
        converter.main()
