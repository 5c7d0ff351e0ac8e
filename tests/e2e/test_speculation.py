"""Speculation changes no bit of a result. ROTE_DRAFTS makes each step verify drafts, whether or not that pays."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from checkpoints import END, add_tokens, make_bigram_model, make_reciting_model
from conftest import MODELS
from jobs import lines, parse
from test_accuracy import EMBEDDING, read_weights

FAMILIES = ["llama", "gemma3_text", "qwen3_5_text"]  # Dense, sliding and recurrent.
OBJECT = {
    "type": "object",
    "properties": {
        "a rather long key": {"enum": ["the tide", "the mill", "a"]},
        "another": {"type": "string", "maxLength": 12},
        "count": {"type": "integer", "minimum": 0, "maximum": 999},
    },
    "required": ["a rather long key", "another", "count"],
    "additionalProperties": False,
}
KINDS = [
    {"temperature": 0},
    {"temperature": 0.8, "top_p": 0.9},
    {"temperature": 0, "repetition_penalty": 1.3, "frequency_penalty": 0.2},
    {"temperature": 1, "presence_penalty": 0.5, "min_tokens": 9, "stop": "e"},
    {"temperature": 1, "schema": OBJECT, "max_tokens": 150},
    {"temperature": 0, "schema": OBJECT, "max_tokens": 150},
    {"choices": ["the tide", "the mill runs"]},
]
ROWS = lines({"prompt": f"{index}" + " on and on" * (index % 4)} | KINDS[index % len(KINDS)] for index in range(21))


def save(folder, weights):
    safetensors.numpy.save_file({name: np.float16(x) for name, x in weights.items()}, folder / "model.safetensors")


@pytest.fixture
def make_model(tiny_llama, tmp_path):
    """With tiny-llama's tokenizer. Noise makes a drafter that is wrong here and there."""

    def make(family, noise=0.0, source=None):
        source = source or MODELS / f"tiny-{family}"
        folder = tmp_path / f"{source.name}-{noise}"
        shutil.copytree(tiny_llama, folder)
        config = json.loads((source / "config.json").read_text())
        config |= {"vocab_size": 448, "max_position_embeddings": 4096, "eos_token_id": END, "tie_word_embeddings": True}
        (folder / "config.json").write_text(json.dumps(config))
        weights = read_weights(source)
        weights.pop("lm_head.weight", None)
        random = np.random.default_rng(0)
        weights[EMBEDDING] = random.normal(0, weights[EMBEDDING].std(), (448, config["hidden_size"]))
        weights[EMBEDDING] *= 1 + noise * random.normal(size=weights[EMBEDDING].shape)
        save(folder, weights)
        return folder

    return make


def answer(rote, model, *flags, drafts=None):
    flags = ["batch", "-", "-m", model, "-n", 60, "--logprobs", 2, "--threads", 1, "--stats", *flags]
    outcome = rote(*flags, input=ROWS, env={"ROTE_DRAFTS": drafts})
    return outcome.stdout, {name: float(value) for name, value in outcome.stats().items() if value.isdigit()}


@pytest.mark.parametrize("family", FAMILIES)
def test_no_draft_changes_a_bit(rote, make_model, family):
    model, liar = make_model(family), make_model(family, noise=0.05)
    plain, stats = answer(rote, model, "--speculate", "off")
    assert stats["drafted_tokens"] == 0 and len(parse(plain)) == 21
    assert answer(rote, model, "--max-batch", 1)[0] == plain
    assert answer(rote, model, drafts=3)[0] == plain
    for flags in (["--max-batch", 1], ["--max-batch", 8, "--kv-tokens", 208, "--prefill-chunk", 17]):
        results, stats = answer(rote, model, "--draft", liar, *flags, drafts=7)
        assert results == plain
        assert 200 < stats["accepted_tokens"] < 0.9 * stats["drafted_tokens"]
    assert stats["preemptions"] > 0


@pytest.mark.parametrize("family", FAMILIES)
def test_a_draft_model_shares_the_noise_and_the_penalties(rote, make_model, family):
    model = make_model(family)
    flags = ["-n", 41, "--ignore-eos", "--temperature", 2, "--frequency-penalty", 1, "--stats", "Go on."]
    stats = rote("run", "-m", model, "--draft", model, *flags, env={"ROTE_DRAFTS": 4}).stats()
    assert stats["accepted_tokens"] == stats["drafted_tokens"] == "32"


@pytest.mark.parametrize("suffix", ["", ".gguf"])
def test_the_draft_head_changes_no_bit(rote, suffix):
    model = MODELS / f"tiny-qwen3_5_text-draft{suffix}"
    rows = lines({"prompt_token_ids": list(range(3, 3 + length))} for length in (1, 17, 18, 120, 40))
    flags = ["batch", "-", "-m", model, "-n", 90, "--temperature", 30, "--top-k", 0, "--logprobs", 1, "--stats"]
    plain = rote(*flags, "--speculate", "off", input=rows).stdout
    assert rote(*flags, input=rows).stdout == plain
    for batch in (1, 3):
        outcome = rote(*flags, "--max-batch", batch, input=rows, env={"ROTE_DRAFTS": 3})
        assert outcome.stdout == plain
        # At this temperature the noise decides, and only the head can share that.
        assert int(outcome.stats()["accepted_tokens"]) > 150


def test_repeated_text_is_drafted_by_default(rote, model_copy):
    make_reciting_model(model_copy, "one", "two", "three", "one")
    outcome = rote("run", "-m", model_copy, "-n", 300, "--stats", "Count.")
    assert outcome.stdout == "onetwothree" * 100 + "\n"
    assert int(outcome.stats()["accepted_tokens"]) > 0


def test_forced_text_is_drafted(rote, model_copy):
    make_bigram_model(model_copy, {None: {}})
    row = lines([{"prompt": "Go.", "schema": {"const": "zqxjkvwZQXJKVW"}}])
    assert (
        int(
            rote("batch", "-", "-m", model_copy, "--stats", input=row, env={"ROTE_DRAFTS": 15}).stats()[
                "accepted_tokens"
            ]
        )
        >= 12
    )


@pytest.mark.parametrize("budget", range(5, 10))
def test_a_thinking_budget_ends_amid_drafts(rote, model_copy, budget):
    logits = {None: {"<think>": 8}, "<think>": {"Hmm": 8}, "Hmm": {"Hmm": 8}, "</think>": {"Hmm": 8}}
    add_tokens(make_bigram_model(model_copy, logits), "<think>", "</think>")
    flags = ["run", "-m", model_copy, "--thinking-budget", budget, "-n", 30, "--json", "--logprobs", 1, "2+2?"]
    result = rote(*flags, "--draft", model_copy, env={"ROTE_DRAFTS": 4}).json()
    assert result == rote(*flags, "--speculate", "off").json() and result["reasoning"] == "Hmm" * budget


def test_a_draft_model_with_another_vocabulary_is_refused(rote, tiny_llama, model_copy):
    flags = ["run", "-m", tiny_llama, "Hi", "--draft"]
    assert "token 384 differs" in rote.error(*flags, make_reciting_model(model_copy, "Novel"), code=2)
    assert "it has 128 tokens" in rote.error(*flags, MODELS / "tiny-qwen3_5_text", code=2)
    assert "--speculate off" in rote.error(*flags, tiny_llama, "--speculate", "off", code=2)


@pytest.mark.parametrize("length", [26, 27, 28])
def test_a_draft_may_end_where_the_draft_models_rope_table_changes(rote, length):
    flags = [
        "run",
        "-m",
        MODELS / "tiny-mistral",
        "--token-ids",
        ",".join(map(str, range(3, 3 + length))),
        "-n",
        30,
        "--json",
    ]
    drafted = rote(*flags, "--draft", MODELS / "tiny-phi3", env={"ROTE_DRAFTS": 4})
    assert drafted.stdout == rote(*flags, "--speculate", "off").stdout


def test_a_draft_model_without_a_tokenizer_guesses_without_masks(rote, tiny_llama, model_copy):
    for path in model_copy.glob("tokenizer*"):
        path.unlink()
    assert (
        answer(rote, tiny_llama, "--draft", model_copy, drafts=3)[0]
        == answer(rote, tiny_llama, "--speculate", "off")[0]
    )
