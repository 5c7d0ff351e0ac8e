"""Choices and enums are chosen whole. tools/reference/label_scores.py makes the expected values."""

import json
import math
import random
from collections import Counter

import numpy as np
import pytest
from checkpoints import END, START, add_tokens, make_bigram_model, update_json
from jobs import lines, openai_row, parse
from test_accuracy import DATA, Model

TOLERANCE = 2e-3
EXPECTED = json.loads((DATA / "expected/labels.json").read_text())
LABELS = ["the tide", "the", "the mill runs", "a", "sea water", "é", 'say "hi"', "(a)", "."]


def schema_of(values):
    return {"type": "object", "properties": {"topic": {"enum": values}}, "required": ["topic"]}


def batch(rote, model, rows, *flags, code=0):
    return parse(rote("batch", "-", "-m", model, *flags, input=lines(rows), code=code).stdout)


def batch_with_small_cache(rote, model, rows):
    """For rows of unknown number the default model takes most of a GPU, which tests beside this one need."""
    return batch(rote, model, rows, "--kv-tokens", 8192)


def logprobs_of(record):
    return [score["logprob"] for score in record["choice_scores"]]


@pytest.fixture
def exact_default_model(rote, default_model, tmp_path):
    """A GPU rounds a 16-bit model's activations, so there it is in float32."""
    return (
        default_model if rote.device == "cpu" else Model(rote, default_model, "smollm2-135m-instruct", tmp_path).copy()
    )


@pytest.fixture
def misleading(model_copy):
    """After any text "A" is the likeliest token, but "AX" is far less likely than "BY"."""
    first = {"A": 2, "B": 1.5}
    logits = {START: first | {'"': 0}, '"': first | {END: 0}, "A": {"X": 0, "Z": 4}, "B": {"Y": 4, "Z": 0}}
    return make_bigram_model(model_copy, logits)


def test_choice_scores_match_transformers(rote, exact_default_model):
    records = batch_with_small_cache(rote, exact_default_model, [case["row"] for case in EXPECTED["choices"]])
    for record, case in zip(records, EXPECTED["choices"], strict=True):
        choices, expected = case["row"]["choices"], np.array(case["logprobs"])
        assert [score["text"] for score in record["choice_scores"]] == choices
        assert np.abs(logprobs_of(record) - expected).max() < TOLERANCE
        probabilities = [score["probability"] for score in record["choice_scores"]]
        assert np.abs(probabilities - np.exp(expected) / np.exp(expected).sum()).max() < TOLERANCE
        assert record["text"] == choices[expected.argmax()]


def test_an_enum_takes_the_value_that_transformers_finds_likeliest(rote, exact_default_model):
    rows = [{"prompt": case["prompt"], "schema": schema_of(EXPECTED["enum_values"])} for case in EXPECTED["enums"]]
    for record, case in zip(batch_with_small_cache(rote, exact_default_model, rows), EXPECTED["enums"], strict=True):
        assert record["token_ids"][: len(case["opening"])] == case["opening"]
        assert json.loads(record["text"]) == {"topic": case["value"]}


@pytest.mark.parametrize("value", ["#red", "-", "(none)", ".py", "Yes.", "Acme Inc.", "Other (specify)", "", "green"])
def test_a_value_that_shares_tokens_with_its_quotes_is_copied(rote, default_model, value):
    values = ["green", "0", "N/A", "No", "Acme", "Other", "#blue", value]
    schema = {"type": "object", "properties": {"x": {"enum": values}}, "required": ["x"]}
    row = {"prompt": 4 * (json.dumps({"x": value}) + "\n"), "raw": True, "schema": schema}
    assert json.loads(batch_with_small_cache(rote, default_model, [row])[0]["text"]) == {"x": value}


def test_a_repeated_choice_counts_once_and_a_special_token_is_text(rote, tiny_llama):
    once, twice = batch(
        rote, tiny_llama, [{"prompt": "Go", "choices": [*"ab", "<|im_end|>", *more]} for more in ("", "ba")]
    )
    assert len(once["choice_scores"]) == 3 and twice["choice_scores"] == once["choice_scores"]


def test_continuations_match_transformers(rote, exact_default_model):
    cases = EXPECTED["continuations"]
    assert {case["greedy"] for case in cases} == {True, False}
    for record, case in zip(
        batch_with_small_cache(rote, exact_default_model, [case["row"] for case in cases]), cases, strict=True
    ):
        assert (record["token_ids"], record["greedy"]) == (case["token_ids"], case["greedy"])
        assert np.abs(np.array([entry["logprob"] for entry in record["logprobs"]]) - case["logprobs"]).max() < TOLERANCE
        assert record["logprob"] == pytest.approx(sum(case["logprobs"]), abs=TOLERANCE)


def test_a_likely_first_token_does_not_commit_the_label(rote, misleading):
    choice, value = batch(
        rote,
        misleading,
        [{"prompt": "Go"} | kind for kind in ({"choices": ["AX", "BY"]}, {"schema": {"enum": ["AX", "BY"]}})],
    )
    assert (choice["text"], value["text"]) == ("BY", '"BY"')
    total = math.log(math.exp(2) + math.exp(1.5) + 1)
    second = math.log(1 + math.exp(4))
    assert logprobs_of(choice) == pytest.approx([2 - total - second, 1.5 - total + 4 - second], abs=0.03)


def test_a_shorter_label_loses_the_longer_ones_share(rote, misleading):
    rows = [
        {"prompt": "Go"} | kind
        for values in (["B", "BY"], ["A", "AX"])
        for kind in ({"choices": values}, {"schema": {"enum": values}})
    ]
    assert [record["text"] for record in batch(rote, misleading, rows)] == ["BY", '"BY"', "A", '"A"']


def test_a_chosen_value_is_closed_though_the_model_would_go_on(rote, model_copy):
    make_bigram_model(model_copy, {START: {'"': 0}, '"': {"A": 0}, "A": {"Z": 9, "X": 5, '"': 0}})
    assert batch(rote, model_copy, [{"prompt": "Go", "schema": {"enum": ["A", "AX", ""]}}])[0]["text"] == '"A"'
    make_bigram_model(model_copy, {START: {'"': 0}, '"': {"A": 0, '"': 3}})
    assert batch(rote, model_copy, [{"prompt": "Go", "schema": {"enum": ["A", ""]}}])[0]["text"] == '""'


def test_with_a_temperature_choices_are_drawn_by_their_probabilities_and_counted(rote, misleading):
    draws = 2000
    row = {"prompt": "Go", "choices": ["AZ", "BY", "BZ", "Q"], "n": draws, "temperature": 1}
    outcome = rote("batch", "-", "-m", misleading, input=lines([row]))
    records = parse(outcome.stdout)
    counts = Counter(record["text"] for record in records)
    for score in records[0]["choice_scores"]:
        share = score["probability"]
        assert abs(counts[score["text"]] - draws * share) <= 4 * math.sqrt(draws * share * (1 - share))
    assert f'choices: "AZ" {counts["AZ"]}, "BY" {counts["BY"]}, "BZ" {counts["BZ"]}, "Q" 0\n' in outcome.stderr


def test_the_summary_counts_kept_and_openai_answers_too(make_job, misleading):
    chat = openai_row("chat", "/v1/chat/completions", messages=[{"role": "user", "content": "Go"}])
    job = make_job([{"prompt": "Go"}, chat], "--choice", "AX", "--choice", "BY", "--temperature", 0, model=misleading)
    for _ in range(2):
        assert 'choices: "BY" 2, "AX" 0\n' in job.run().stderr
    own, other = parse(job.output.read_text())
    assert other["response"]["body"]["choices"][0]["choice_scores"] == own["choice_scores"]


def test_a_bias_counts_for_each_token_of_a_label_but_not_in_its_score(rote, misleading):
    (token,) = rote("tokenize", "-m", misleading, input="X").json()
    plain, biased = batch(
        rote,
        misleading,
        [{"prompt": "Go", "choices": ["AX", "BY"]} | more for more in ({}, {"logit_bias": {token: 9}})],
    )
    assert (plain["text"], biased["text"], plain["choice_scores"]) == ("BY", "AX", biased["choice_scores"])


def test_a_label_is_scored_whole_though_max_tokens_cuts_it(rote, misleading):
    flags = ["run", "-m", misleading, "--json", "-n", 1, "--choice", "AX", "Go"]
    assert rote(*flags, "--choice", "B").json()["text"] == "B"
    assert rote(*flags, "--choice", "BY", code=3).json()["error"]["code"] == "truncated"
    context = rote(*flags, "--choice", "B").json()["usage"]["prompt_tokens"] + 1
    assert "does not fit" in rote(*flags, "--choice", "B", "--context", context, code=3).stderr


def test_labels_of_one_token_take_only_the_prompts_step(rote, tiny_llama):
    outcome = rote("batch", "-", "-m", tiny_llama, "--stats", input=lines([{"prompt": "Go", "choices": [*"abcd"]}]))
    assert outcome.stats()["steps"] == "1"


def test_of_very_many_choices_the_likeliest_is_found(rote, tiny_llama):
    rng = random.Random(0)
    choices = sorted({"".join(rng.choices("abcdefgh", k=3)) for _ in range(900)})
    assert len(choices) > 256
    whole, *parts = batch(
        rote, tiny_llama, [{"prompt": "Go", "choices": some} for some in (choices, choices[:250], choices[250:])]
    )
    scores = {score["text"]: score["logprob"] for part in parts for score in part["choice_scores"]}
    assert len(scores) == len(choices) and whole["text"] == max(scores, key=scores.get)
    assert sum(score["probability"] for score in whole["choice_scores"]) == pytest.approx(1, abs=1e-5)


def test_choices_come_after_thinking_and_its_line_breaks(rote, model_copy):
    thought = {START: {"<think>": 8}, "<think>": {"Hmm": 8}, "Hmm": {"</think>": 8}, "</think>": {"\n\n": 8, "A": 7}}
    make_bigram_model(model_copy, thought | {"\n\n": {"A": 2, "B": 1.5}, "A": {"X": 0, "Z": 4}, "B": {"Y": 4}})
    add_tokens(model_copy, "<think>", "</think>")
    row = {"prompt": "Go", "choices": ["AX", "BY"], "template_args": {"enable_thinking": True}, "logprobs": 1}
    (record,) = batch(rote, model_copy, [row])
    assert (record["reasoning"], record["text"]) == ("Hmm", "BY")
    assert [entry["token"] for entry in record["logprobs"]] == ["<think>", "Hmm", "</think>", "\n\n", "B", "Y"]
    assert logprobs_of(record)[1] == pytest.approx(sum(entry["logprob"] for entry in record["logprobs"][-2:]), abs=1e-5)


@pytest.mark.parametrize("variant", ["llama", "sliding", "longrope"])
def test_labels_and_continuations_keep_their_bits_in_any_batch(rote, model_copy, variant):
    if variant == "sliding":
        update_json(model_copy / "config.json", model_type="mistral", architectures=None, sliding_window=5)
    elif variant == "longrope":
        pairs = json.loads((model_copy / "config.json").read_text())["head_dim"] // 2
        rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 60}
        update_json(
            model_copy / "config.json", rope_parameters=rope | {"short_factor": [1] * pairs, "long_factor": [3] * pairs}
        )
    labels = [*LABELS, "the tide comes in " * 12]  # A sliding layer cannot be rewound so far.
    array = {"type": "array", "items": {"enum": labels}, "minItems": 3, "maxItems": 3}
    kinds = [
        {"choices": labels},
        {"choices": labels, "temperature": 9},
        {"schema": array, "temperature": 9},
        {"schema": schema_of(labels)},
        {"continuation": labels[-1]},
        {"max_tokens": 30},
    ]
    rows = [{"id": index, "prompt": "Go " * (index // 2) + "!"} | kinds[index % len(kinds)] for index in range(48)]
    flags = ["-n", 400, "--logprobs", 2]
    alone = batch(rote, model_copy, rows, *flags, "--max-batch", 1, "--no-prefix-cache")
    assert len({record.get("text") for record in alone}) > len(labels)
    random.Random(0).shuffle(rows)
    for engine in ([], ["--max-batch", 7, "--kv-tokens", 480, "--prefill-chunk", 17]):
        assert sorted(batch(rote, model_copy, rows, *flags, *engine), key=lambda record: record["id"]) == alone


def test_a_near_match_weighs_whole_labels(rote, misleading, tmp_path):
    suite = tmp_path / "suite.jsonl"
    suite.write_text(
        lines({"prompt": "Go"} | kind for kind in ({"choices": ["AX", "BY"]}, {"schema": {"enum": ["AX", "BY"]}}))
    )
    rote("check", suite, "--record", suite, "-m", misleading)
    suite.write_text(suite.read_text().replace('"build":"', '"build":"another'))

    def check(first, code):
        logits = {START: first | {'"': 0}, '"': first, "A": {"X": 0, "Z": 4}, "B": {"Y": 4}}
        return rote("check", suite, "-m", make_bigram_model(misleading, logits), code=code).stdout

    assert "near matches: 2;" in check({"A": 5.625, "B": 1.5}, code=0)
    assert "2 failed" in check({"A": 6.5, "B": 1.5}, code=1)
