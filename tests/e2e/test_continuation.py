"""Rows that score a given text, and `score --window`."""

import numpy as np
import pytest
from checkpoints import add_bos
from jobs import lines, openai_row, parse
from test_score import TEXT

ROW = {"prompt": "The mill", "raw": True, "continuation": " runs on the café 🦙"}


def batch(rote, model, rows, *flags, code=0):
    return parse(rote("batch", "-", "-m", model, *flags, input=lines(rows), code=code).stdout)


def score(rote, model, token_ids, *flags):
    return rote("score", "-m", model, "--token-ids", ",".join(map(str, token_ids)), *flags).json()["logprobs"]


def test_a_continuation_has_the_scores_of_the_whole_text(rote, tiny_llama):
    (record,) = batch(rote, tiny_llama, [ROW])
    assert [*record] == ["id", "token_ids", "logprob", "logprobs", "greedy", "usage", "request_hash"]
    prompt = rote("tokenize", "-m", tiny_llama, input=ROW["prompt"]).json()
    expected = score(rote, tiny_llama, prompt + record["token_ids"])[len(prompt) :]
    assert [entry["logprob"] for entry in record["logprobs"]] == expected
    assert record["logprob"] == pytest.approx(sum(expected)) and not record["greedy"]
    tokens = [entry["token"] for entry in record["logprobs"]]
    assert "".join(tokens).startswith(" runs on the caf") and tokens[-1] == "bytes:\\x99"


def test_the_jobs_answer_flags_do_not_touch_it(rote, tiny_llama):
    flags = ["--temperature", 1, "--samples", 3, "-n", 1, "--seed", 5, "--choice", "a"]
    assert batch(rote, tiny_llama, [ROW], *flags) == batch(rote, tiny_llama, [ROW])


def test_rows_share_their_prompt_and_are_resumed(make_job):
    rows = [{"prompt": "Go on. " * 20, "continuation": text} for text in ("Yes", "No", "Perhaps")]
    job = make_job(rows, "--max-batch", 1)
    stats = job.run().stats()
    assert int(stats["cached_prompt_tokens"]) > int(stats["prompt_tokens"]) / 2
    job.write([*rows[:2], rows[2] | {"continuation": "Maybe"}])
    assert job.counts("--overwrite") == (1, 2, 0)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (ROW | {"continuation": ""}, "not empty"),
        (ROW | {"temperature": 1}, "temperature"),
        (ROW | {"choices": ["a"]}, "choices"),
        (ROW | {"n": 1}, "cannot take n"),
        (ROW | {"continuation": " sea" * 5000}, "the context holds"),
        (openai_row("a", "/v1/completions", prompt="Go", continuation=" on"), "continuation"),
    ],
)
def test_what_cannot_be_scored_fails_its_row(rote, tiny_llama, row, cause):
    bad, good = batch(rote, tiny_llama, [row, ROW], code=1)
    assert cause in bad["error"]["message"] and "logprob" in good


def test_a_suite_has_no_continuations(rote, tiny_llama):
    assert "continuation" in rote.error(
        "check", "-", "-m", tiny_llama, input=lines([ROW | {"expect": {"contains": "a"}}]), code=2
    )


@pytest.mark.parametrize("has_bos", [False, True])
@pytest.mark.parametrize("window", [2, 7, 16])
@pytest.mark.parametrize("path", [[], ["--stepwise"]], ids=["prompt", "decode"])
def test_each_token_is_scored_once_in_the_first_window_that_has_it(rote, model_copy, tmp_path, window, has_bos, path):
    if has_bos:
        add_bos(model_copy)
    token_ids = rote("tokenize", "-m", model_copy, input=TEXT).json()[: 2 * window + 3]
    expected = [None]
    for first in range(0, len(token_ids), window // 2):
        if len(expected) < len(token_ids):
            part = [token_ids[0 if has_bos else first], *token_ids[first + 1 : first + window]]
            expected += score(rote, model_copy, part)[len(expected) - first :]
    logits = tmp_path / "logits.npy"
    actual = score(rote, model_copy, token_ids, "--window", window, "--context", window, "--logits", logits, *path)
    assert actual[1:] == (pytest.approx(expected[1:], abs=0.1) if path else expected[1:])
    rows = np.load(logits).astype(np.float64)
    rows -= np.log(np.exp(rows).sum(-1, keepdims=True))
    assert len(rows) == len(token_ids)
    assert rows[range(len(rows) - 1), token_ids[1:]] == pytest.approx(actual[1:], abs=1e-4)


def test_a_window_lies_within_the_context_and_may_hold_the_whole_text(rote, tiny_llama):
    flags = ["score", "-m", tiny_llama]
    assert rote(*flags, "--window", 200, input=TEXT).stdout == rote(*flags, input=TEXT).stdout
    assert "--window" in rote.error(*flags, "--context", 8, input=TEXT, code=2)
    assert "the context holds 8" in rote.error(*flags, "--context", 8, "--window", 9, input=TEXT, code=2)
    assert "--window" in rote.error(*flags, "--window", 1, input=TEXT, code=2)
