"""The flags of `rote serve` are defaults, which give way to a request."""

import json

import pytest
from checkpoints import add_tokens, make_reciting_model, update_json
from servers import CHAT, COMPLETIONS, HI
from test_server import batch_bodies, essence
from test_thinking import THOUGHT
from test_tools import ARGUMENTS, SYNTAXES, TOOLS, dictate

# Its refusal shows a client the variables that it was given.
TELLING = (
    "{% set told = [enable_thinking, reasoning_effort, a, b] | map('default', '-') | join(' ') %}"
    "{{ raise_exception('<' ~ told ~ '>') if messages[0].content == 'Hi' else told }}"
)


def variables(**values):
    return {"chat_template_kwargs": values}


def test_those_of_a_template_leave_completions_alone(rote, serve, model_copy):
    add_tokens(make_reciting_model(model_copy, "<think>", *THOUGHT), "<think>", "</think>")
    update_json(model_copy / "tokenizer_config.json", chat_template=TELLING)
    flags = ["--system", "Be brief.", "--template-arg", "a=1", "--think", "on", "--thinking-budget", 3]
    requests = [(COMPLETIONS, {"prompt": prompt, "seed": 1}) for prompt in ("Once", [5, 6, 7])]
    server = serve("-n", 9, *flags, model=model_copy)
    for (path, body), expected in zip(requests, batch_bodies(rote, model_copy, requests, "-n", 9), strict=True):
        assert essence(server.answer(path, **body)) == essence(expected)
    assert "system" in server.request(COMPLETIONS, {"prompt": "Once", "system": "Be brief."}).error(400)["message"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--think", "off", "--reasoning-effort", "high"],
        ["--template-arg", "enable_thinking=false", "--template-arg", 'reasoning_effort="high"'],
    ],
)
def test_a_request_sets_only_the_variables_that_it_names_in_either_spelling(serve, model_copy, flags):
    update_json(model_copy / "tokenizer_config.json", chat_template=TELLING)
    server = serve(*flags, "--template-arg", "a=1", model=model_copy)
    for keys, told in [
        ({}, "<False high 1 ->"),
        (variables(b=2), "<False high 1 2>"),
        (variables(a=3), "<False high 3 ->"),
        (variables(enable_thinking=True), "<True high 1 ->"),
        ({"think": True}, "<True high 1 ->"),
        (variables(reasoning_effort="low"), "<False low 1 ->"),
        ({"reasoning_effort": "low"}, "<True low 1 ->"),
    ]:
        assert told in server.request(CHAT, {"messages": HI} | keys).error(400)["message"], keys


def test_a_required_call_needs_no_thinking(serve, model_copy):
    dictate(model_copy, SYNTAXES["qwen"][0], f' "arguments": {ARGUMENTS}}}«</tool_call>»')
    add_tokens(model_copy, "<think>", "</think>")
    server = serve("--thinking-budget", 9, model=model_copy)
    body = {"messages": HI, "tools": TOOLS, "tool_choice": "required"}
    assert server.answer(CHAT, **body)["choices"][0]["finish_reason"] == "tool_calls"
    assert "cannot think" in server.request(CHAT, body | {"thinking_budget": 9}).error(400)["message"]


def test_a_constraint_or_a_length_sets_aside_what_it_cannot_go_with(serve, model_copy, tmp_path):
    dictate(model_copy, *SYNTAXES["qwen"][:2])
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    server = serve("--stop", "e", "--min-tokens", 5, "--tools", tmp_path / "tools.json", model=model_copy)
    assert server.answer(CHAT, messages=HI, regex="Yes")["choices"][0]["message"]["content"] == "Yes"
    assert server.answer(COMPLETIONS, prompt="a", max_tokens=2)["usage"]["completion_tokens"] == 2


@pytest.mark.parametrize("flag", [["--raw"], ["--image", "a.png"]])
def test_flags_that_would_fail_most_requests_are_refused(rote, tiny_llama, flag):
    assert flag[0] in rote.error("serve", "-m", tiny_llama, "--port", 0, *flag, code=2)
