import math

import pytest
from gguf_files import Gguf, convert

from tools.bench.gguf_vocabulary import read_vocabulary
from tools.bench.random_gguf import SHAPES, write_gguf


def test_prints_every_rate_and_on_a_gpu_its_ceiling(rote, tiny_llama, device):
    run = rote("bench", "-m", tiny_llama, "--prompt", "40", "--depth", "100", "--batch", "3")
    lines = dict(line.split(": ") for line in run.stdout.splitlines())
    for work in ("prefill", "decode", "batch"):
        assert (f"{work}_ceiling" in lines) == (device != "cpu")
        assert 0 < float(lines[f"{work}_tokens_per_second"]) < float(lines.get(f"{work}_ceiling", math.inf))


def test_work_beyond_the_context_is_refused(rote, tiny_llama):
    run = rote("bench", "-m", tiny_llama, "--context", "64", "--prompt", "64", code=2)
    assert "has 64" in run.stderr


def test_a_random_model_takes_another_files_vocabulary(rote, tiny_llama, tmp_path):
    source, model = convert(tiny_llama).write(tmp_path / "source.gguf"), tmp_path / "random.gguf"
    write_gguf(SHAPES["smollm2-135m"] | {"layers": 1}, "q8_0", model, read_vocabulary(source))
    ids = [rote("tokenize", "-m", path, input="Ça va? 123 lamps.").json() for path in (model, tiny_llama)]
    assert ids[0] == ids[1]
    assert rote("run", "-m", model, "--choice", "oui", "--choice", "non", "Ça va?").stdout in ("oui\n", "non\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"a text file of some length", "does not start as"),
        (Gguf({"tokenizer.ggml.tokens": ["a" * 100]}, {}).bytes()[:-60], "cut short"),
        (Gguf({"tokenizer.ggml.model": "no_vocab"}, {}).bytes(), "has no tokenizer.ggml.tokens"),
    ],
    ids=["empty", "text", "cut", "no-tokens"],
)
def test_a_file_without_a_whole_vocabulary_is_refused(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(SystemExit, match=f"file: .*{cause}"):
        read_vocabulary(tmp_path / "file")
