"""Each failure is one line that names its cause, with the right exit code."""

import re

import numpy as np
import pytest

from tests.e2e.checkpoints import update_json, write_weights


@pytest.fixture(params=["run", "score"])
def model_error(request, rote, model_copy):
    return lambda: rote.error(request.param, "-m", model_copy, "--token-ids", "5,6,7", code=3)


def test_missing_weights(model_error, model_copy):
    (model_copy / "model.safetensors").unlink()
    assert "model.safetensors" in model_error()


def test_truncated_weights(model_error, model_copy):
    weights = model_copy / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    assert "model.safetensors is truncated" in model_error()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"intermediate_size": 200}, "gate_proj.weight has shape [192,64]"),
        ({"num_hidden_layers": 3}, "model.layers.2."),
        ({"num_hidden_layers": 1}, "model.layers.1."),
        ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, "mamba"),
    ],
)
def test_config_that_does_not_fit(model_error, model_copy, config, cause):
    update_json(model_copy / "config.json", **config)
    assert cause in model_error()


def test_model_too_large_for_the_device(model_error, model_copy):
    update_json(model_copy / "config.json", hidden_size=32768, intermediate_size=262144, num_hidden_layers=86)
    write_weights(model_copy, {})
    try:
        assert "too large for the device: its weights need 4.0 TiB" in model_error()
    finally:
        (model_copy / "model.safetensors").unlink()


def test_nan_weights(model_error, model_copy):
    write_weights(model_copy, {"model.norm": np.full(64, np.nan)})
    assert "not finite" in model_error()


def test_missing_model(rote, tmp_path):
    assert "absent" in rote.error("run", "-m", tmp_path / "absent", "Hi", code=3)


def test_the_default_model_when_offline(rote):
    assert "HuggingFaceTB/SmolLM2-135M-Instruct" in rote.error("run", "Hi", code=3)


def test_missing_gpu(rote, tiny_llama):
    assert "cuda" in rote.error("run", "-m", tiny_llama, "--device", "cuda:999", "Hi", code=3).lower()


def test_a_broken_template_fails_only_where_it_is_used(rote, model_copy):
    (model_copy / "chat_template.jinja").write_text("{% for %}")
    assert "chat_template.jinja" in rote.error("run", "-m", model_copy, "Hi", code=3)
    assert rote("run", "-m", model_copy, "--raw", "--json", "-n", 1, "Hi").json()["usage"]["prompt_tokens"] == 2


@pytest.mark.parametrize("length", [64, 65])
def test_over_long_prompt(rote, tiny_llama, length):
    flags = ["run", "-m", tiny_llama, "--context", 64, "--raw", "~" * length]
    assert f"the prompt has {length} tokens; the context holds 64" in rote.error(*flags, code=2)
    assert rote(*flags, "--json", code=2).json()["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize("command", [["run"], ["run", "--raw"], ["score"]])
def test_a_huge_prompt_is_refused_by_its_start(rote, tiny_llama, command):
    """Without a template, the first cut falls inside a character."""
    message = rote.refusal(*command, "-m", tiny_llama, "-", input="~" + "ÿ" * 4_000_000, code=2)
    tokens = int(re.search(r"has over (\d+) tokens; the context holds 4096", message)[1])
    assert 4096 <= tokens < 1_000_000


def test_a_prompt_of_many_bytes_and_few_tokens_runs(rote, model_copy):
    tokenizer, token = model_copy / "tokenizer.json", "q" * 255
    tokenizer.write_text(tokenizer.read_text().replace("<|endoftext|>", token))
    result = rote("run", "-m", model_copy, "--raw", "--json", "-n", 1, "-", input=token * 2100).json()
    assert result["usage"]["prompt_tokens"] == 2100


def test_text_needs_a_tokenizer(rote, tiny_llama_odd):
    assert "tokenizer.json" in rote.error("run", "-m", tiny_llama_odd, "Hi", code=2)
    assert "stop needs" in rote.error("run", "-m", tiny_llama_odd, "--token-ids", 1, "--stop", "x", code=2)


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--max-tokens", "0"),
        ("--max-tokens", "1.5"),
        ("--max-tokens", "4294967297"),
        ("--temperature", "-1"),
        ("--temperature", "nan"),
        ("--temperature", "0,7"),
        ("--top-k", "-2"),
        ("--top-p", "0"),
        ("--top-p", "90"),
        ("--min-p", "2"),
        ("--repetition-penalty", "0"),
        ("--presence-penalty", "inf"),
        ("--frequency-penalty", "x"),
        ("--seed", "-1"),
        ("--seed", str(2**53)),
        ("--logprobs", "21"),
        ("--stop", ""),
        ("--date", "2025-02-29"),
        ("--date", "01/02/2025"),
        ("--template-arg", "name=Ada"),
        ("--device", "tpu"),
        ("--device", "cuda:-1"),
        ("--threads", "0"),
        ("--context", "4097"),
        ("--kv-tokens", "1k"),
        ("--attention", "flash"),
    ],
)
def test_bad_flag_values(rote, tiny_llama, flag, value):
    message = rote.error("run", "-m", tiny_llama, flag, value, "Hi", code=2)
    assert flag in message and value in message


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["walk"], "walk"),
        (["pull"], "MODEL"),
        (["run"], "stdin is empty"),
        (["run", ""], "empty"),
        (["run", "-", "-"], "twice"),
        (["run", "--temprature", "1", "Hi"], "--temprature"),
        (["run", "--token-ids", "1", "Hi"], "--token-ids"),
        (["run", "--token-ids", "1,384"], "384"),
        (["run", "--token-ids", "1,x"], '"x"'),
        (["run", "--token-ids", ""], "empty"),
        (["run", "--raw", "--system", "x", "Hi"], "system needs a chat template"),
        (["run", b"caf\xe9"], "UTF-8"),
        (["run", "--stop", b"\xe9", "Hi"], "UTF-8"),
        (["run", "--stop=", "Hi"], '--stop is [""]'),
        (["run", "Explain", "++"], "put -- before"),
        (["chat", "--raw"], "--raw"),
        (["score", "--token-ids", "384"], "384"),
        (["score", b"\xe9t\xc3\xa9\x9b\xc2"], "\\xe9té\\x9b\\xc2"),
        (["score", "no\x1bsuch\nfile"], "no\\u001bsuch\\u000afile"),
    ],
)
def test_bad_arguments(rote, tiny_llama, args, cause):
    assert cause in rote.error(*args, env={"ROTE_MODEL": tiny_llama}, code=2)


@pytest.mark.parametrize(("arguments", "meant"), [(["bacth"], "batch"), (["run", "--temprature", 1], "--temperature")])
def test_a_near_miss_gets_a_suggestion(rote, arguments, meant):
    assert f"did you mean {meant}" in rote.error(*arguments, code=2)


def test_help_has_several_spellings(rote):
    assert rote().stdout == rote("help").stdout == rote("--help").stdout
    assert rote("help", "batch").stdout == rote("batch", "--help").stdout
