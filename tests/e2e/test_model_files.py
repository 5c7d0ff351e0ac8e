"""A model's folder means what it means to transformers, or is refused."""

import json

import pytest
from checkpoints import END, START, make_bigram_model, update_json
from conftest import ROOT

CONFIG_TOKENS = json.loads((ROOT / "tests/data/tokenizers/config_tokens.json").read_text())


@pytest.fixture
def text(rote, model_copy):
    return lambda *flags: rote("run", "-m", model_copy, "-n", 40, "Hi", *flags).stdout.strip()


@pytest.mark.parametrize("command", [["run", "Hi"], ["score", "--token-ids", "1,2"], ["batch", "-"]])
def test_an_adapter_is_not_ignored(rote, model_copy, command):
    (model_copy / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    assert "adapter_model.safetensors" in rote.error(*command, "-m", model_copy, code=3)


@pytest.mark.parametrize("case", CONFIG_TOKENS, ids=lambda case: case["name"])
def test_tokens_that_only_the_config_files_have(rote, model_copy, case):
    for name, changes in case["files"].items():
        if not (model_copy / name).exists():
            (model_copy / name).write_text("{}")
        update_json(model_copy / name, **changes)
    assert rote("tokenize", "-m", model_copy, input=case["text"]).json() == case["ids"]


@pytest.mark.parametrize("settings", [{"do_sample": True, "temperature": 2.0}, {"repetition_penalty": 3.0}])
def test_sampling_settings_come_from_config_json_if_it_is_alone(text, model_copy, settings):
    make_bigram_model(model_copy, {START: {"a": 2, "b": 1}})
    update_json(model_copy / "config.json", **settings)
    assert text() == "a" * 40
    update_json(model_copy / "generation_config.json", **settings)
    expected = text()
    (model_copy / "generation_config.json").unlink()
    assert text() == expected != "a" * 40


def test_a_models_minimum_and_suppressed_tokens_apply(text, model_copy):
    make_bigram_model(model_copy, {START: {END: 3, 7: 2, "a": 1}})
    update_json(model_copy / "generation_config.json", min_new_tokens=2, suppress_tokens=[7])
    assert text() == "aa"


@pytest.mark.parametrize("settings", [{"num_beams": 4}, {"no_repeat_ngram_size": 3}])
def test_a_models_way_of_decoding_is_not_ignored(rote, text, model_copy, settings):
    expected = text()
    update_json(model_copy / "generation_config.json", num_beams=1, bad_words_ids=[])
    assert text() == expected
    update_json(model_copy / "generation_config.json", **settings)
    assert next(iter(settings)) in rote.error("run", "-m", model_copy, "Hi", code=2)
    assert text("--temperature", 0) == expected
