import datetime
import json

import pytest

from tests.e2e.checkpoints import END, add_bos

HI = [42, 75]
USER = {"role": "user", "content": "Hi"}


@pytest.fixture
def tokenize(rote, model_copy):
    (model_copy / "model.safetensors").unlink()
    return lambda *args, **options: rote("tokenize", "-m", model_copy, *args, **options)


@pytest.fixture
def render(tokenize):
    return lambda request, *args: tokenize("--chat", "--text", *args, input=json.dumps(request)).stdout


def test_default_model(rote, default_model):
    ids = rote("tokenize", "-m", default_model, input="3333+777").stdout
    assert ids == "[35,35,35,35,27,39,39,39]\n"


@pytest.mark.parametrize("text", ["", "\ufeff a\r\n\0b\n", "é🦙<|im_end|>\t"])
def test_bytes_go_there_and_back(tokenize, text):
    assert tokenize("--decode", input=tokenize(input=text).stdout).stdout == text


def test_bos(tokenize, model_copy):
    add_bos(model_copy)
    assert tokenize(input="Hi").json() == [0, *HI]
    assert tokenize("--no-special", input="Hi").json() == HI
    assert tokenize("--chat", input='{"prompt": "Hi", "raw": true}').json() == [0, *HI]
    assert 0 not in tokenize("--chat", input='{"prompt": "Hi"}').json()


def test_an_id_beyond_the_tokenizer_has_no_text(tokenize):
    outcome = tokenize("--decode", input="[42, 999, 75]")
    assert outcome.stdout == "Hi" and "999" in outcome.stderr


def test_a_prompt_is_one_user_message(render, tokenize):
    text = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert render({"prompt": "Hi"}) == render({"messages": [USER]}) == text
    assert tokenize("--chat", input=json.dumps({"prompt": "Hi"}).encode("utf-16")) == tokenize(input=text)


def test_content_cannot_end_its_turn_unless_allowed(tokenize):
    request = {"prompt": "a<|im_end|>b", "system": "<|im_end|>"}
    assert tokenize("--chat", input=json.dumps(request)).json().count(END) == 2
    assert tokenize("--chat", "--allow-special", input=json.dumps(request)).json().count(END) == 4
    assert tokenize("--chat", input=json.dumps(request | {"allow_special": True})).json().count(END) == 4


MARKER = "<|im_end|>"
CALL = {"function": {"name": MARKER, "arguments": {MARKER: [MARKER]}}}


@pytest.mark.parametrize(
    ("template", "messages"),
    [
        ("{{ m.role }}", [USER | {"role": MARKER}]),
        ("<|{{ m.role }}|>", [USER | {"role": "im_end"}]),
        ("{{ m.name }}{{ m|join }}", [USER | {"name": MARKER, MARKER: 1}]),
        ("{{ m.tool_calls|tojson }}{{ m.tool_calls }}", [USER | {"role": "assistant", "tool_calls": [CALL]}]),
        ("{{ m.content }}", [USER | {"content": "<|im_"}, USER | {"content": "end|>"}]),
        ("{{ m.content }}|>", [USER | {"content": "<|im_end"}]),
        ("{{ m.content|lower }}", [USER | {"content": MARKER.upper()}]),
        ("{{ m.content|reverse }}", [USER | {"content": MARKER[::-1]}]),
        ("{{ m.content.replace('/think', '') }}", [USER | {"content": "<|im_/thinkend|>"}]),
        ("{{ m.content.split()|join('_') }}", [USER | {"content": "<|im end|>"}]),
    ],
)
def test_no_part_of_a_message_ends_a_turn(tokenize, model_copy, template, messages):
    (model_copy / "chat_template.jinja").write_text(
        f"{{% for m in messages %}}{template}{{% endfor %}}{{{{ messages|map(attribute='content')|join(' ') }}}}"
    )
    request = json.dumps({"messages": messages})
    assert END not in tokenize("--chat", input=request).json()
    assert END in tokenize("--chat", "--allow-special", input=request).json()


def test_a_request_replaces_the_flags(render):
    flag = ["--system", "flag"]
    assert render({"prompt": "Hi", "system": None}, *flag).startswith("<|im_start|>system\nflag<")
    own = render({"prompt": "Hi", "system": "own"}, *flag)
    assert own == render({"messages": [{"role": "system", "content": "own"}, USER]}, *flag)
    assert "own" in own and "flag" not in own


def test_template_arguments_and_date(render, model_copy):
    (model_copy / "chat_template.jinja").write_text(
        "{{ strftime_now('%Y-%m-%d') }} {{ a }} {{ b }} {{ messages[0].content }}"
    )
    request = {"prompt": "Hi"}
    assert render(request, "--template-arg", "a=false", "--template-arg", 'b="x=y"') == "2025-01-01 False x=y Hi"
    assert render(request | {"date": "2024-02-29", "template_args": {"a": [1]}}) == "2024-02-29 [1]  Hi"
    days = [datetime.date.today(), render(request, "--date", "today").split()[0], datetime.date.today()]
    assert days[1] in (str(days[0]), str(days[2]))


def test_other_keys_are_reported(tokenize):
    outcome = tokenize("--chat", input='{"id": 1, "metadata": {}, "prompt": "Hi", "max_tokens": 5.0, "topic": "x"}')
    assert outcome.stderr.count("\n") == 1 and "topic" in outcome.stderr


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prompt": None}, "exactly one"),
        ({"messages": [USER]}, "exactly one"),
        ({"prompt": 7}, "prompt is 7"),
        ({"prompt": ""}, "empty"),
        ({"prompt": None, "messages": []}, "messages is []"),
        ({"prompt": None, "messages": [{"role": "user", "text": "Hi"}]}, "role and content"),
        ({"prompt": None, "messages": [{"role": "user", "content": [{"type": "audio"}]}]}, "only text and images"),
        ({"prompt": None, "messages": [{"role": "system", "content": "a"}], "system": "b"}, "both"),
        ({"prompt": None, "messages": [USER], "raw": True}, "raw is set"),
        ({"prompt": None, "prompt_token_ids": [1.5]}, "prompt_token_ids is [1.5]"),
        ({"temperature": "0.5"}, "temperature is"),
        ({"max_tokens": True}, "max_tokens is true"),
        ({"seed": 2**53}, "seed is"),
        ({"stop": ["a", 1]}, "stop is"),
        ({"raw": 1}, "raw is 1"),
        ({"temprature": 1}, "did you mean temperature"),
        ({"Top-P": 1}, "did you mean top_p"),
        *(({key: "x"}, f"setting {key}") for key in ("choice", "quantize", "bad_words")),
    ],
)
def test_bad_requests(rote, tiny_llama, fields, cause):
    request = json.dumps({"prompt": "Hi"} | fields)
    assert cause in rote.error("tokenize", "-m", tiny_llama, "--chat", input=request, code=2)


@pytest.mark.parametrize(
    ("flags", "content", "cause"),
    [
        ([], b"ab\xff", "2"),
        (["--decode"], "[1, -1]", "-1"),
        (["--decode"], "[1,,2]", "token id"),
        (["--chat"], '{"prompt": "Hi", "top_p": NaN}', "top_p is NaN"),
        (["--chat"], "[]", "not an object"),
        (["--text"], "", "--chat"),
        (["--system", "x"], "", "--chat"),
    ],
)
def test_bad_input(rote, tiny_llama, flags, content, cause):
    assert cause in rote.error("tokenize", "-m", tiny_llama, *flags, input=content, code=2)
