"""What `rote serve` answers."""

import math

import pytest
from checkpoints import END, START, add_bos, add_tokens, make_bigram_model, make_reciting_model, take_tokenizer
from conftest import ROOT
from jobs import lines, openai_row, parse
from servers import CHAT, COMPLETIONS, HI
from test_continuation import score
from test_thinking import THOUGHT

SAMPLED = {"temperature": 1, "seed": 5, "max_tokens": 24}
WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}
BODIES = [
    (CHAT, {"messages": HI, "n": 3, "logprobs": True, "top_logprobs": 2} | SAMPLED),
    (CHAT, {"messages": HI, "stop": ["e", "a "], "frequency_penalty": 0.5} | SAMPLED),
    (CHAT, {"messages": HI, "choices": ["Yes", "No", "Not at all"], "logprobs": True} | SAMPLED),
    (CHAT, {"messages": HI, "regex": "[é日]{3}", "logprobs": True} | SAMPLED),
    (COMPLETIONS, {"prompt": "Once", "n": 2, "logprobs": 3} | SAMPLED),
    (COMPLETIONS, {"prompt": [5, 6, 7], "logit_bias": {"9": 4}} | SAMPLED),
]


def essence(body):
    return {key: body[key] for key in ("choices", "usage", "seed", "model")}


def batch_bodies(rote, model, requests, *flags):
    rows = [openai_row(str(index), path, **body) for index, (path, body) in enumerate(requests)]
    return [row["response"]["body"] for row in parse(rote("batch", "-", "-m", model, *flags, input=lines(rows)).stdout)]


def test_answers_and_streams_equal_those_of_batch(rote, serve, tiny_llama):
    server = serve()
    for (path, body), expected in zip(BODIES, batch_bodies(rote, tiny_llama, BODIES), strict=True):
        whole, streamed = server.answer(path, **body), server.answer(path, **body, **WITH_USAGE)
        assert essence(whole) == essence(streamed) == essence(expected)
        assert whole["object"] == expected["object"] and whole["id"] != streamed["id"] and whole["created"] > 0
        assert streamed["object"] == {CHAT: "chat.completion.chunk", COMPLETIONS: "text_completion"}[path]


def test_flags_are_defaults_and_no_seed_means_that_of_run(rote, serve, tiny_llama):
    flags = ["--temperature", 1, "-n", 9, "--system", "Be brief."]
    expected = rote("run", "-m", tiny_llama, "--json", *flags, "Hi").json()["text"]
    server = serve(*flags)
    assert [server.answer(CHAT, messages=HI)["choices"][0]["message"]["content"] for _ in "ab"] == [expected] * 2


def test_a_random_seed_is_drawn_for_each_request_and_reported(serve):
    server = serve("--seed", "random", "--temperature", 1, "-n", 16)
    first, second = (server.answer(COMPLETIONS, prompt=["a", "b"]) for _ in "ab")
    assert first["choices"] != second["choices"]
    assert server.answer(COMPLETIONS, prompt=["a", "b"], seed=first["seed"])["choices"] == first["choices"]


@pytest.mark.parametrize("options", [{}, WITH_USAGE])
def test_each_prompt_of_a_list_gets_what_it_gets_alone(serve, options):
    server, prompts = serve("--max-batch", 2), ["Once", [5, 6], "Twice", "Thrice"]
    settings = {"n": 2, "echo": True, "logprobs": 1} | SAMPLED
    alone = [server.answer(COMPLETIONS, prompt=prompt, **settings) for prompt in prompts]
    together = server.answer(COMPLETIONS, prompt=prompts, **settings, **options)
    choices = [choice for body in alone for choice in body["choices"]]
    assert together["choices"] == [choice | {"index": index} for index, choice in enumerate(choices)]
    assert together["usage"] == {key: sum(body["usage"][key] for body in alone) for key in together["usage"]}


@pytest.mark.parametrize("max_tokens", [0, 3])
def test_echo_scores_the_prompt(rote, serve, tiny_llama, max_tokens):
    server, ids = serve(), list(range(20, 220))
    plain = server.answer(COMPLETIONS, prompt=ids, max_tokens=3, logprobs=0)["choices"][0]["logprobs"]
    (choice,) = server.answer(COMPLETIONS, prompt=ids, max_tokens=max_tokens, echo=True, logprobs=0)["choices"]
    listed = choice["logprobs"]
    assert listed["token_logprobs"] == score(rote, tiny_llama, ids) + plain["token_logprobs"][:max_tokens]
    assert [top and [*top] for top in listed["top_logprobs"]] == [None, *([token] for token in listed["tokens"][1:])]


def test_an_echo_lists_the_end_token_and_offsets_into_its_text(serve, model_copy):
    add_bos(make_bigram_model(model_copy, {START: {END: 1, "b": 0}}))
    server = serve(model=model_copy)
    (choice,) = server.answer(COMPLETIONS, prompt="é b", max_tokens=1, echo=True, logprobs=1)["choices"]
    listed = choice["logprobs"]
    assert (choice["text"], choice["finish_reason"]) == ("é b", "stop")
    assert (listed["tokens"][0], listed["tokens"][-1]) == ("<|endoftext|>", "<|im_end|>")
    assert listed["token_logprobs"][-1] == pytest.approx(-math.log1p(math.exp(-1)), abs=1e-2)
    assert listed["text_offset"][:2] == [0, 0] and listed["text_offset"][-1] == 3
    assert server.answer(COMPLETIONS, prompt="é", max_tokens=0, echo=True)["choices"][0]["text"] == "é"


@pytest.mark.parametrize("tokenizer", ["llama2", "qwen", "smollm2"])
def test_an_echos_offsets_hold_where_tokens_do_not_spell_the_prompt(serve, model_copy, tokenizer):
    """They add spaces, compose letters and drop control characters, in that order."""
    server = serve(model=take_tokenizer(model_copy, ROOT / "tests/data/tokenizers" / tokenizer))
    prompt = "<s>1\x04\x042</s>3" + "e\u0301" * 12 + "4 \x045 <s> 6"
    (choice,) = server.answer(COMPLETIONS, prompt=prompt, max_tokens=0, echo=True, logprobs=0)["choices"]
    tokens, offsets = choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"]
    digits = [offset for token, offset in zip(tokens, offsets, strict=True) if token.isdigit()]
    assert digits == [prompt.index(digit) for digit in "123456"] and offsets == sorted(offsets)


@pytest.mark.parametrize("options", [{}, {"stream": True}])
def test_thinking_is_reasoning_content_also_when_it_is_cut_short(serve, model_copy, options):
    add_tokens(make_reciting_model(model_copy, "<think>", *THOUGHT), "<think>", "</think>")
    server = serve(model=model_copy)
    for max_tokens, expected in [(50, ("Hmm.\n\nYes.", "Four!", "stop")), (4, ("Hmm.", "", "length"))]:
        (choice,) = server.answer(CHAT, messages=HI, max_tokens=max_tokens, **options)["choices"]
        message = choice["message"]
        assert (message["reasoning_content"], message["content"], choice["finish_reason"]) == expected
        assert message["reasoning"] == message["reasoning_content"] and "reached_thinking_budget" not in choice
    assert server.answer(CHAT, messages=HI, thinking_budget=2, **options)["choices"][0]["reached_thinking_budget"]


def test_an_answer_that_fails_is_an_error_also_within_a_stream(serve):
    server = serve("--kv-tokens", 64)
    body = {"prompt": "a", "max_tokens": 200, "ignore_eos": True}
    assert server.request(COMPLETIONS, body).error(400)["code"] == "out_of_memory"
    response = server.request(COMPLETIONS, body | {"stream": True})
    assert (response.events()[-1] if response.status == 200 else response.json())["error"]["code"] == "out_of_memory"
    assert "--kv-tokens" in server.request(COMPLETIONS, {"prompt": [5] * 99, "stream": True}).error(400)["message"]
    server.wait_for(cache_pages_in_use=0, sequences=0)


def test_bad_bodies_are_named(serve):
    server = serve()
    for path, body, cause in [
        (CHAT, b"", "no JSON body"),
        (CHAT, b'{"messages": [', "not valid JSON"),
        (CHAT, b"[]", "object"),
        (CHAT, b'{"messages": [{"role": "user", "content": "\xe9"}]}', "UTF-8"),
        (CHAT, {}, "no messages"),
        (CHAT, {"messages": HI, "temprature": 1}, "did you mean temperature"),
        (CHAT, {"messages": HI, "echo": True}, "echo"),
        (CHAT, {"messages": HI, "stream": "yes"}, "stream"),
        (CHAT, {"messages": HI, "stream_options": {"usage": True}}, "stream_options"),
        (CHAT, {"messages": HI, "n": 2}, "greedy"),
        (CHAT, {"messages": HI, "stop": "x" * 1025}, "stop has 1025 bytes"),
        (CHAT, {"messages": HI, "stop_token_ids": [5] * 1025}, "stop_token_ids has 1025"),
        (CHAT, {"messages": HI, "logit_bias": dict.fromkeys(range(1025), 1)}, "logit_bias has 1025"),
        (COMPLETIONS, {}, "no prompt"),
        (COMPLETIONS, {"prompt": []}, "empty"),
        (COMPLETIONS, {"prompt": "a", "max_tokens": 0}, "max_tokens"),
        (COMPLETIONS, {"prompt": "a", "continuation": "b"}, "continuation"),
        (COMPLETIONS, {"prompt": ["a", [10**6]]}, "prompt[1]: token id"),
        (COMPLETIONS, {"prompt": ["a"] * 17, "n": 128, "temperature": 1}, "2176 choices"),
    ]:
        assert cause in server.request(path, body).error(400)["message"], body
    assert server.request(COMPLETIONS, {"prompt": [5] * 5000}).error(400)["code"] == "context_length_exceeded"
    assert "/v1/completions" in server.request("/v1/embeddings", {}).error(404)["message"]
    assert "POST" in server.request(CHAT).error(405)["message"]


def test_models_health_and_metrics(serve):
    server = serve("--context", 100)
    (model,) = server.request("/v1/models").json()["data"]
    assert (model["id"], model["max_model_len"]) == ("tiny-llama", 100)
    assert server.request("/v1/models/tiny-llama").json() == model and server.request("/health").status == 200
    for _ in "ab":
        assert server.answer(COMPLETIONS, prompt=[5] * 40, max_tokens=3, model="gpt-4")["model"] == "tiny-llama"
    server.wait_for(prompt_tokens_total=80, cached_prompt_tokens_total=32, generated_tokens_total=6, requests=0)
    assert server.log().count("gpt-4") == 1
