"""Calls of tools, dictated in each family's syntax and cut into tokens at random."""

import json
import os
import random
import re
import shutil
from pathlib import Path

import pytest
from checkpoints import END, add_tokens, make_reciting_model, update_json
from jobs import lines, openai_row, parse

EXAMPLE = Path(__file__).resolve().parents[2] / "docs/examples/weather.tools.json"
PARAMETERS = {"type": "object", "properties": {"s": {"type": "string"}, "n": {"type": "array"}}}
TOOLS = [{"type": "function", "function": {"name": "go", "description": "Goes.", "parameters": PARAMETERS}}]
CALL = {"name": "go", "arguments": {"s": "5", "n": [1, True]}}
ARGUMENTS = json.dumps(CALL["arguments"])

# How a template writes the call `c`, a dictated answer whose marks are in «», and the published templates of its kind.
SYNTAXES = {
    "qwen": (
        "<tool_call>{{ c | tojson }}</tool_call>",
        f"«<tool_call>»\n{json.dumps(CALL)}\n«</tool_call>»",
        ["templates/qwen2_5", "templates/qwen3"],
    ),
    "qwen3.5": (
        "<tool_call><function={{ c.name }}>{{ c.arguments | tojson }}</function></tool_call>",
        "«<tool_call>»\n<function=go>\n<parameter=s>\n5\n</parameter>\n<parameter=n>\n[1, true]\n</parameter>\n"
        "</function>\n«</tool_call>»",
        ["next/templates/qwen3_5_nothink"],
    ),
    "llama": (
        '{"name": "{{ c.name }}", "parameters": {{ c.arguments | tojson }}}',
        f'{{"name": "go", "parameters": {ARGUMENTS}}}',
        ["templates/llama3_1", "templates/llama3_2"],
    ),
    "llama's tag": (
        '{"name": "{{ c.name }}", "parameters": {{ c.arguments | tojson }}}',
        f'«<|python_tag|>»{{"name": "go", "parameters": {ARGUMENTS}}}',
        [],
    ),
    "older mistral": (
        "[TOOL_CALLS][{{ c | tojson }}]",
        f"«[TOOL_CALLS]»[{json.dumps(CALL)}]",
        ["templates/mistral_nemo"],
    ),
    "mistral": (
        "[TOOL_CALLS]{{ c.name }}[ARGS]{{ c.arguments | tojson }}",
        f"«[TOOL_CALLS]»go«[ARGS]»{ARGUMENTS}",
        ["next/templates/ministral3_reasoning"],
    ),
    "gemma": (
        "<|tool_call>call:{{ c.name }}{{ c.arguments | tojson }}<tool_call|>",
        '«<|tool_call>»call:go{s:<|"|>5«<|"|>»,n:[1,true]}«<tool_call|>»',
        ["next/templates/gemma4_31b", "next/templates/gemma4_e2b"],
    ),
}


def cut(text, seed):
    """The reciting model needs each token to be new."""
    rng = random.Random(seed)
    while True:
        tokens = []
        for index, part in enumerate(re.split("[«»]", text)):
            while part:
                size = len(part) if index % 2 else rng.randint(2, 7)
                tokens.append(part[:size])
                part = part[size:]
        if len(set(tokens)) == len(tokens) and "\n" not in tokens:
            return tokens


def dictate(folder, call_template, answer, seed=0):
    make_reciting_model(folder, *cut(answer, seed), END)
    add_tokens(folder, *re.findall("«(.*?)»", answer), special=seed % 2 == 1)
    template = (
        "{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% for call in m.tool_calls or [] %}"
        "{% set c = call.function %}" + call_template + "{% endfor %}{% endfor %}\n?"
    )
    update_json(folder / "tokenizer_config.json", chat_template=template)
    return folder


def ask(rote, model, code=0, **keys):
    return rote("batch", "-", "-m", model, input=lines([{"prompt": "?", "tools": TOOLS} | keys]), code=code).json()


@pytest.fixture
def caller(model_copy):
    return dictate(model_copy, SYNTAXES["qwen"][0], "Sure.\n" + SYNTAXES["qwen"][1])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", SYNTAXES)
def test_a_call_is_read_under_any_split(rote, model_copy, name, seed):
    result = ask(rote, dictate(model_copy, *SYNTAXES[name][:2], seed))
    assert (result["text"], result["tool_calls"], result["finish_reason"]) == ("", [CALL], "tool_calls")


@pytest.mark.parametrize(("name", "path"), [(name, path) for name in SYNTAXES for path in SYNTAXES[name][2]])
def test_published_templates_tell_their_syntax(rote, model_copy, outside, name, path):
    dictate(model_copy, *SYNTAXES[name][:2])
    shutil.copyfile(outside / f"{path}.jinja", model_copy / "chat_template.jinja")
    update_json(model_copy / "tokenizer_config.json", bos_token="<s>")
    update_json(model_copy / "config.json", max_position_embeddings=4096)
    assert ask(rote, model_copy)["tool_calls"] == [CALL]


def test_text_before_a_call_is_kept_and_run_prints_both(rote, caller, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    text, call = rote("run", "-m", caller, "--tools", tmp_path / "tools.json", "?").stdout.splitlines()
    assert (text, json.loads(call)) == ("Sure.", CALL)
    assert "tool_calls" not in ask(rote, caller, tool_choice="none")


def test_a_call_that_is_broken_or_cut_short_is_an_error(rote, caller):
    assert ask(rote, caller, code=1, max_tokens=6)["error"]["code"] == "truncated"
    failed = ask(rote, caller, code=1, tools=json.loads(EXAMPLE.read_text()))
    assert failed["error"]["code"] == "invalid_tool_call" and '"go"' in failed["text"]


def test_a_stop_string_within_a_call_is_named(rote, caller):
    error = ask(rote, caller, code=1, stop='"arguments"')["error"]
    assert error["code"] == "invalid_request" and "stop string" in error["message"]


@pytest.mark.parametrize("named", [False, True])
def test_an_answer_that_takes_one_call_ends_with_it(rote, model_copy, named):
    """The model goes on to call another function. Its first argument has the closing mark as text."""
    first = [' "arguments": {"s": "</tool_call>', '"}}', "</tool_call>"]
    tokens = first if named else ['<tool_call>{"name": "go",', *first]
    dictate(model_copy, SYNTAXES["qwen"][0], "Hi")
    make_reciting_model(model_copy, *tokens, '<tool_call>{"name": "stay"}', END)
    tools = [*TOOLS, {"type": "function", "function": {"name": "stay"}}]
    one = {"tool_choice": TOOLS[0]} if named else {"parallel_tool_calls": False}
    result = ask(rote, model_copy, tools=tools, **one)
    assert result["tool_calls"] == [{"name": "go", "arguments": {"s": "</tool_call>"}}]
    assert (result["text"], result["finish_reason"], len(result["token_ids"])) == ("", "tool_calls", len(tokens))
    assert named or len(ask(rote, model_copy, tools=tools)["tool_calls"]) == 2


@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("mistral", [f"[TOOL_CALLS]go[ARGS]{ARGUMENTS}", "[TOOL_CALLS]go[ARGS]{", "}"]),
        ("older mistral", [f"[TOOL_CALLS][{json.dumps(CALL)},", '{"name":', '"go"}]']),
        ("llama", [SYNTAXES["llama"][1] + ";", '{"name":', '"go"}']),
    ],
)
def test_one_call_needs_no_closing_mark_and_ends_the_answer_before_min_tokens(rote, model_copy, name, tokens):
    make_reciting_model(dictate(model_copy, SYNTAXES[name][0], "Hi"), *tokens, END)
    assert ask(rote, model_copy)["tool_calls"] == [CALL, {"name": "go", "arguments": {}}]
    for keys in ({}, {"min_tokens": 3}):
        result = ask(rote, model_copy, parallel_tool_calls=False, **keys)
        assert (result["text"], result["tool_calls"], result["finish_reason"]) == ("", [CALL], "tool_calls")
        assert len(result["token_ids"]) == 1


@pytest.mark.parametrize("name", SYNTAXES)
def test_a_special_token_after_a_call_is_hidden(rote, model_copy, name):
    call_template, answer, _ = SYNTAXES[name]
    result = ask(rote, dictate(model_copy, call_template, answer + "«<|pad|>»", seed=1))
    assert (result["text"], result["tool_calls"]) == ("", [CALL])


@pytest.mark.parametrize("name", SYNTAXES)
def test_a_message_is_not_continued_from_within_a_call(rote, model_copy, name):
    dictate(model_copy, *SYNTAXES[name][:2])
    begun = re.sub("[«»]", "", SYNTAXES[name][1])[:24]
    for content, code in [(begun, 1), ([{"type": "text", "text": begun}], 1), ("Sure.", 0)]:
        messages = [{"role": "user", "content": "?"}, {"role": "assistant", "content": content}]
        result = ask(rote, model_copy, code, prompt=None, messages=messages, continue_final_message=True)
        assert "within a tool call" in result["error"]["message"] if code else result["tool_calls"] == [CALL]


def test_a_call_that_is_required_is_begun_for_the_model(rote, model_copy):
    dictate(model_copy, SYNTAXES["qwen"][0], f' "arguments": {ARGUMENTS}}}«</tool_call>»')
    for choice in ("required", {"type": "function", "function": {"name": "go"}}):
        assert ask(rote, model_copy, tool_choice=choice)["tool_calls"] == [CALL]


def test_an_openai_row_gets_openais_shape(rote, caller):
    chat = pytest.importorskip("openai.types.chat")
    row = openai_row("a", "/v1/chat/completions", messages=[{"role": "user", "content": "?"}], tools=TOOLS)
    body = rote("batch", "-", "-m", caller, input=lines([row])).json()["response"]["body"]
    (choice,) = chat.ChatCompletion.model_validate(body).choices
    (call,) = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls"
    assert {"name": call.function.name, "arguments": json.loads(call.function.arguments)} == CALL


def test_check_expects_calls(rote, caller):
    wanted = [[CALL], [{"name": "go", "arguments": {"s": "5"}}], [{"name": "go", "arguments": {"s": 5}}], []]
    rows = [{"prompt": "?", "tools": TOOLS, "expect": {"tool_calls": calls}} for calls in wanted]
    report = rote("check", "-", "-m", caller, input=lines(rows), code=1).stdout
    assert re.findall("^(PASS|FAIL)", report, re.MULTILINE) == ["PASS", "PASS", "FAIL", "FAIL"]


def test_a_model_of_no_known_syntax_refuses_tools(rote, model_copy):
    dictate(model_copy, "CALL {{ c | tojson }}", "Hi")
    assert "tools is set" in ask(rote, model_copy, code=1)["error"]["message"]


def test_a_real_model_calls_a_tool_and_uses_its_result(rote):
    model = os.environ.get("ROTE_GRANITE_DIR")
    if not model:
        pytest.skip("ROTE_GRANITE_DIR does not name the folder of ibm-granite/granite-4.0-350m")
    messages = [{"role": "user", "content": "What is the weather in Oslo?"}]

    def answer():
        row = {"messages": messages, "tools": json.loads(EXAMPLE.read_text()), "max_tokens": 60}
        return parse(rote("batch", "-", "-m", model, input=lines([row])).stdout)[0]

    (call,) = answer()["tool_calls"]
    assert call == {"name": "get_weather", "arguments": {"city": "Oslo"}}
    messages.append({"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": call}]})
    messages.append({"role": "tool", "content": '{"celsius": 17, "sky": "rain"}'})
    result = answer()
    assert result["finish_reason"] == "stop" and "17" in result["text"]


@pytest.mark.parametrize("schema", [{"$ref": "#/$defs/Zip"}, {"allOf": [{"$ref": "#/$defs/Zip"}]}, {"const": "5"}])
def test_a_bare_argument_has_the_type_that_its_schema_leads_to(rote, model_copy, schema):
    parameters = {"properties": {"s": schema, "n": {"$ref": "#/properties/n"}}, "$defs": {"Zip": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "go", "parameters": parameters}}]
    assert ask(rote, dictate(model_copy, *SYNTAXES["qwen3.5"][:2]), tools=tools)["tool_calls"] == [CALL]
