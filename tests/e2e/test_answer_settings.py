"""Settings that steer and end an answer, on models whose logits are known."""

import json
import math

import pytest
from checkpoints import END, START, add_tokens, make_bigram_model, make_reciting_model
from jobs import lines, openai_row, parse

OBSERVATION = "<|observation|>"


@pytest.fixture
def answer(rote, model_copy):
    def answer(*flags, code=0, **fields):
        return rote(
            "batch", "-", "-m", model_copy, *flags, input=json.dumps({"prompt": "Hi"} | fields), code=code
        ).json()

    return answer


@pytest.fixture
def token_id(rote, model_copy):
    return lambda text: json.loads((model_copy / "tokenizer.json").read_text())["model"]["vocab"][text]


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.1}, {"temperature": 1, "top_k": 1}])
def test_min_tokens_holds_the_end_back(answer, model_copy, token_id, sampling):
    make_bigram_model(model_copy, {START: {END: 16, "stop": 12, "la": 8}})
    assert answer(**sampling)["text"] == ""
    record = answer(min_tokens=3, stop_token_ids=[token_id("stop")], **sampling)
    assert (record["text"], record["finish_reason"]) == ("lalala", "stop")
    assert answer("--min-tokens", 2, **sampling)["text"] == "stopstop"


def test_min_tokens_holds_stop_strings_back(answer, model_copy):
    make_reciting_model(model_copy, "one", ".", "two", "!", "three", END)
    assert answer(stop=[".", "!"], min_tokens=3)["text"] == "one.two"
    assert "min_tokens is 9" in answer(min_tokens=9, max_tokens=8, code=1)["error"]["message"]


def test_stop_token_ids_end_the_answer(answer, model_copy, token_id):
    make_reciting_model(model_copy, "one", "two", "three", END)
    for fields in ({}, {"ignore_eos": True}):
        record = answer(stop_token_ids=[token_id("two")], **fields)
        assert (record["text"], record["token_ids"], record["finish_reason"]) == ("one", [token_id("one")], "stop")
    assert "outside the model's vocabulary" in answer(stop_token_ids=[512], code=1)["error"]["message"]


def test_logit_bias_is_added_to_the_logit(answer, model_copy, token_id):
    make_bigram_model(model_copy, {START: {"a": 2, "b": 1}})
    a, b = str(token_id("a")), str(token_id("b"))
    biases = [{b: 0.9}, {b: 1.1}, {a: -100}, {a: -0.5, b: 0.6}]
    assert [answer(logit_bias=bias, max_tokens=2)["text"] for bias in biases] == ["aa", "bb", "bb", "bb"]
    assert answer(logit_bias={b: 1.1}, max_tokens=2, presence_penalty=0.5)["text"] == "ba"
    assert answer(logit_bias={b: 100}, choices=["a", "c"])["text"] == "a"
    for bad in ({"512": 1}, {"a": 1}, {a: 101}):
        assert "logit_bias" in answer(logit_bias=bad, code=1)["error"]["message"]


def test_logit_bias_moves_the_probabilities(answer, model_copy, token_id):
    """b then has 3/4, and five standard deviations of its count are 97."""
    make_bigram_model(model_copy, {START: {"a": 1, "b": 1}})
    texts = [
        answer(logit_bias={str(token_id("b")): math.log(3)}, temperature=1, max_tokens=200, seed=seed)["text"]
        for seed in range(10)
    ]
    assert abs("".join(texts).count("b") - 1500) < 97


def test_the_settings_apply_in_an_openai_body_and_change_the_hash(rote, model_copy, token_id):
    make_bigram_model(model_copy, {START: {"a": 3, "b": 2, END: 1}})
    a, b = token_id("a"), token_id("b")
    bodies = [{}, {"logit_bias": {a: -100}}, {"stop_token_ids": [a]}, {"stop_token_ids": [a], "min_tokens": 1}]
    rows = [openai_row(str(body), "/v1/completions", prompt=[b], max_tokens=2, seed=1, **body) for body in bodies]
    records = parse(rote("batch", "-", "-m", model_copy, input=lines(rows)).stdout)
    assert [record["response"]["body"]["choices"][0]["text"] for record in records] == ["aa", "bb", "", "b"]
    assert len({record["request_hash"] for record in records}) == len(bodies)


@pytest.fixture
def observer(model_copy):
    add_tokens(make_reciting_model(model_copy, "ok", OBSERVATION, "XY", END), OBSERVATION, special=True)


@pytest.mark.usefixtures("observer")
@pytest.mark.parametrize("fields", [{}, {"raw": True}, {"allow_special": True}])
def test_a_stop_string_may_be_a_special_token(answer, fields):
    assert answer(stop=OBSERVATION, **fields)["text"] == "ok"
    assert answer(stop=f"k{OBSERVATION}", **fields)["text"] == "o"


@pytest.mark.usefixtures("observer")
def test_special_tokens_stay_only_where_they_are_asked_for(answer):
    assert answer()["text"] == answer(stop="obs")["text"] == "okXY"
    assert answer("--raw")["text"] == answer("--allow-special")["text"] == f"ok{OBSERVATION}XY"
