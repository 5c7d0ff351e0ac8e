"""Gemma 3 with images. tools/reference/gemma3_vision_model.py makes the tiny model and the expected values."""

import json
import math

import numpy as np
import pytest
from checkpoints import update_json
from jobs import lines, parse
from test_accuracy import DATA, assert_same_bits, read_weights
from test_vision import Case, copy_model

from tools.reference.pictures import write_pattern

MODEL = DATA / "models/tiny-gemma3"
IMAGE_TOKEN = 320  # Beyond the embedding table.

each_case = pytest.mark.parametrize("name", ["one", "several"])


@pytest.fixture
def load(rote, tmp_path):
    return lambda name="one", dtype="bfloat16": Case(rote, tmp_path, name, dtype, MODEL)


@each_case
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_logits_match_transformers(load, name, dtype):
    case = load(name, dtype)
    for flags in ([], ["--stepwise"], ["--attention", "general"]):
        assert case.error(*flags) < 1, flags


@each_case
def test_prompt_and_greedy_answer_match_transformers(rote, load, name):
    case = load(name, "float32")
    prompt, ids = case.expected["prompt"], case.expected["token_ids"][: case.expected["prompt_tokens"]]
    assert rote("tokenize", "--chat", *case.flags, input=json.dumps({"prompt": prompt})).json() == ids
    answer = case.expected["answer"]
    assert rote("run", *case.flags, "--json", "--ignore-eos", "-n", len(answer), prompt).json()["token_ids"] == answer


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_chunk_smaller_than_an_image_gives_the_same_bits(load, dtype):
    case = load("several", dtype)
    expected = case.logits("--prefill-chunk", 512)
    for chunk in (1, 10, 40):
        assert_same_bits(case.logits("--prefill-chunk", chunk), expected)


def test_rows_give_the_same_bits_however_they_are_scheduled(rote, tmp_path):
    names = [write_pattern(tmp_path, 90, height).name for height in (10, 40, 41)]
    rows = [{"prompt": f"Say {i}.", "images": names[i % 3 : i % 4], "repetition_penalty": 1.3} for i in range(14)]
    (tmp_path / "in.jsonl").write_text(lines(rows))

    def answer(*flags):
        return rote("batch", tmp_path / "in.jsonl", "-m", MODEL, "-n", 40, "--ignore-eos", "--logprobs", 1, *flags)

    alone = parse(answer("--max-batch", 1, "--no-prefix-cache").stdout)
    assert parse(answer("--prefill-chunk", 7).stdout) == alone
    squeezed = answer("--kv-tokens", 256, "--stats")
    assert parse(squeezed.stdout) == alone
    assert int(squeezed.stats()["preemptions"]) > 0 and int(squeezed.stats()["cached_prompt_tokens"]) > 0


@pytest.mark.parametrize("level", ["", "vision_model."])
@pytest.mark.parametrize(("outer", "text"), [("", "language_model.model."), ("model.", "model.language_model.")])
def test_every_tensor_layout_gives_the_same_bits(load, outer, text, level):
    case = load(dtype="float32")
    expected = case.logits()

    def rename(name):
        part, rest = name.removeprefix("model.").replace("vision_model.", "").split(".", 1)
        if part == "language_model":
            return text + rest.removeprefix("model.")
        return f"{outer}{part}.{level if part == 'vision_tower' else ''}{rest}"

    case.save({rename(name): tensor for name, tensor in read_weights(MODEL).items()})
    assert_same_bits(case.logits(), expected)


def test_an_image_token_beyond_the_table_is_not_scored(rote, load):
    case = load()
    ids = case.expected["token_ids"]
    result = rote("score", *case.flags, "--token-ids", ",".join(map(str, ids))).json()
    assert [logprob is None for logprob in result["logprobs"][1:]] == [token == IMAGE_TOKEN for token in ids[1:]]
    scored = [logprob for logprob in result["logprobs"] if logprob is not None]
    assert result["perplexity"] == pytest.approx(math.exp(-np.mean(scored)))
    assert "has 1 image tokens" in rote.error("score", "-m", MODEL, "--token-ids", f"5,{IMAGE_TOKEN}", code=2)


def test_quantising_leaves_the_vision_tower_alone(load):
    """Its patches have 48 values, which no block size divides."""
    case = load()
    plain = case.logits()
    assert 0 < np.abs(case.logits("--quantize", "q8_0") - plain).mean() < 0.05 * plain.std()


def test_without_an_image_processor_it_takes_only_text(rote, load):
    case = load()
    (case.folder / "preprocessor_config.json").unlink()
    assert "takes no images" in rote.error("run", *case.flags, "Hi", code=2)


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("config", "mm_tokens_per_image", 16),
        ("config", "mm_tokens_per_image", 26),
        ("config", "mm_tokens_per_image", 256),
        ("processor_config", "image_seq_length", 256),
        ("preprocessor_config", "do_pan_and_scan", True),
        ("preprocessor_config", "do_resize", False),
        ("preprocessor_config", "size", {"height": 60, "width": 120}),
    ],
)
def test_a_setting_that_rote_cannot_honour_is_refused(rote, tmp_path, file, key, value):
    folder = copy_model(tmp_path, MODEL)
    update_json(folder / f"{file}.json", **{key: value})
    assert f"/{file}.json: {key}" in rote.error("info", "-m", folder, code=3)
