"""A row's key is applied, refused or kept as data, and never taken for what it is not."""

import json

import pytest
from checkpoints import update_json
from jobs import openai_row, parse, prompts

FORECAST = ["--prompt-template", "Forecast for {city}", "--temperature", 0]
HI = [{"role": "user", "content": "Hi"}]
AMBIGUOUS = {
    "temperature": 31,
    "choices": ["rain", "sun"],
    "system": "metric",
    "n": 1,
    "stop": "Central",
    "date": "2024-05-01",
    "seed": 4,
    "Temperature": 31,
    "regex": "a+",
}


def chat_row(**body):
    return openai_row("a", "/v1/chat/completions", messages=HI, **body)


def only_record(job, *flags, **options):
    [record] = parse(job.stream(*flags, **options))
    return record


@pytest.mark.parametrize("key", AMBIGUOUS)
def test_a_data_key_with_a_settings_name_must_be_settled(rote, make_job, key):
    job = make_job([{"city": "Oslo"}], *FORECAST)
    plain = only_record(job)
    job.write([{"city": "Rome"}, {"city": "Oslo", key: AMBIGUOUS[key]}])
    message = rote.error(*job.arguments(), code=2)
    assert f'"{key}"' in message and "--row-keys" in message and "line 2" in message and not job.output.exists()
    job.write([{"city": "Oslo", key: AMBIGUOUS[key]}])
    assert only_record(job, "--row-keys", "data") == plain | {"metadata": {"city": "Oslo", key: AMBIGUOUS[key]}}


def test_row_keys_may_be_settings(make_job):
    job = make_job([{"city": "Oslo", "choices": ["rain"]}], *FORECAST, "--row-keys", "settings")
    record = only_record(job)
    assert (record["text"], record["metadata"]) == ("rain", {"city": "Oslo"})


def test_ambiguity_is_found_with_column_and_on_stdin(rote, tiny_llama):
    outcome = rote("batch", "-", "-m", tiny_llama, "--column", "q", input='{"q": "Hi", "max_tokens": 1}\n', code=2)
    assert outcome.stdout == "" and "--row-keys" in outcome.stderr


def test_a_key_that_the_prompt_uses_is_data(make_job):
    job = make_job([{"temperature": 31}], "--prompt-template", "It is {temperature}", "--temperature", 0)
    record = only_record(job)
    job.write([{"prompt": "It is 31"}])
    assert record == only_record(job, "--prompt-template", "{prompt}") | {"metadata": {"temperature": 31}}


LACKING = {
    "bad_words": ["x"],
    "allowed_token_ids": [5],
    "skip_special_tokens": False,
    "guided_regex": "a+",
    "prompt_logprobs": 1,
    "lora": "mine",
    "sampling_params": {"temperature": 0},
    "max_new_tokens": 3,
    "guided_choice": ["a"],
}


def test_a_setting_that_rote_lacks_fails_its_row(make_job):
    rows = [{"id": key, "prompt": "Hi", key: value} for key, value in LACKING.items()]
    rows += [chat_row(**{key: value}) | {"custom_id": f"body {key}"} for key, value in LACKING.items()]
    for record, key in zip(parse(make_job(rows).stream(code=1)), [*LACKING, *LACKING], strict=True):
        assert f"does not support the setting {key}" in record["error"]["message"]


@pytest.mark.parametrize("body", [{"next_years_setting": 1}, {"tool_choice": "required"}, {"stream": True}])
def test_any_unknown_key_of_an_openai_body_fails_its_row(make_job, body):
    assert next(iter(body)) in only_record(make_job([chat_row(**body)]), code=1)["error"]["message"]


def test_harmless_openai_values_change_nothing(make_job):
    harmless = [
        {"tool_choice": "none"},
        {"parallel_tool_calls": False},
        {"modalities": ["text"]},
        {"seed": -1},
        {"tools": [], "tool_choice": "auto", "stream": False},
        {"logit_bias": {}, "stop": None, "user": "u", "store": True},
    ]
    job = make_job([chat_row()])
    expected = only_record(job)["request_hash"]
    for body in harmless:
        job.write([chat_row(**body)])
        assert only_record(job)["request_hash"] == expected


def test_openai_extremes_are_answered(make_job):
    bodies = [{"temperature": 0}, {"top_p": 0}, {"seed": 2**63 - 1}, {"seed": 2**63 - 2}, {"seed": -(2**63)}]
    job = make_job([chat_row(**body) | {"custom_id": str(body)} for body in bodies], "-n", 12, "--temperature", 5)
    greedy, likeliest, *seeded = (record["response"]["body"]["choices"] for record in parse(job.stream()))
    assert greedy == likeliest and len({json.dumps(choices) for choices in seeded}) == 3


@pytest.mark.parametrize("value", ["NaN", "-Infinity", "1E+5", "1.10", "-0", str(2**64 + 1), '[{"a":NaN},"NaN"]'])
def test_values_come_back_as_typed(make_job, value):
    job = make_job([f'{{"prompt": "Hi", "metadata": {{"a": {value}}}, "score": {value}}}'])
    assert job.counts() == (1, 0, 0) and f'"metadata":{{"a":{value},"score":{value}}}' in job.text()
    assert job.counts() == (0, 1, 0) and job.text() == job.stream()


def test_long_integers_are_different_ids(make_job):
    ids = [2**64, 2**64 + 1, -(10**30), -(10**30) - 1]
    job = make_job([{"id": number, "prompt": "Hi"} for number in ids])
    assert job.counts() == (4, 0, 0) and [record["id"] for record in job.records()] == ids
    assert job.counts() == (0, 4, 0)


def test_nan_is_no_setting_and_no_prompt(make_job):
    job = make_job([{"prompt": "Hi", "temperature": float("nan")}])
    assert "temperature is NaN" in only_record(job, code=1)["error"]["message"]
    job.write([{"city": float("nan")}])
    assert 'no "city"' in only_record(job, *FORECAST, code=1)["error"]["message"]


@pytest.mark.parametrize("name", ["config.json", "generation_config.json", "tokenizer_config.json"])
def test_an_unused_config_key_may_be_infinite(rote, model_copy, name):
    expected = rote("run", "-m", model_copy, "-n", 4, "Hi").stdout
    update_json(model_copy / name, time_step_limit=[0.0, float("inf")])
    assert rote("run", "-m", model_copy, "-n", 4, "Hi").stdout == expected


@pytest.mark.parametrize("flags", [["--temperature", 0], ["--top-k", 1]])
def test_greedy_samples_are_refused(rote, make_job, flags):
    job = make_job(prompts(2), *flags)
    assert "--temperature" in rote.error(*job.arguments("--samples", 3), code=2)
    job.write([{"prompt": "Hi", "n": 2}, chat_row(n=2)])
    assert ["--temperature" in record["error"]["message"] for record in parse(job.stream(code=1))] == [True] * 3


def test_a_row_may_bring_the_temperature_for_its_samples(make_job):
    assert make_job(prompts(1, temperature=1), "--temperature", 0, "--samples", 3).counts() == (3, 0, 0)
