"""OpenAI's own package against `rote serve`."""

import base64
import json
from typing import Literal

import pytest
from servers import HI
from test_tools import CALL, SYNTAXES, TOOLS, dictate
from test_vision import MODEL as VISION_MODEL

from tools.reference.pictures import write_pattern

openai = pytest.importorskip("openai")
pydantic = pytest.importorskip("pydantic")
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # It says so of /v1/completions.


class Verdict(pydantic.BaseModel):
    mood: Literal["glad", "sad"]
    is_sure: bool


@pytest.fixture
def connect(serve):
    def connect(key="sesame", **options):
        url = serve(env={"ROTE_API_KEY": "sesame"}, **options).url
        return openai.OpenAI(base_url=f"{url}/v1", api_key=key, http_client=openai.DefaultHttpxClient(trust_env=False))

    return connect


def test_it_chats_and_streams(rote, connect, tiny_llama):
    client = connect()
    (model,) = client.models.list()
    expected = rote("run", "-m", tiny_llama, "--json", "-n", 20, "Hi").json()
    request = {"model": model.id, "messages": HI, "max_completion_tokens": 20, "logprobs": True}
    whole = client.chat.completions.create(**request)
    with client.chat.completions.stream(**request | {"stop": "never"}) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta"]
        logprobs = stream.current_completion_snapshot.choices[0].logprobs
    assert whole.choices[0].message.content == "".join(pieces) == expected["text"]
    assert logprobs.content == whole.choices[0].logprobs.content and len(logprobs.content) == 20
    assert whole.usage.prompt_tokens == expected["usage"]["prompt_tokens"]
    assert client.completions.create(model=model.id, prompt="Hi", echo=True, max_tokens=2).choices[0].text[:2] == "Hi"


def test_it_streams_several_choices_whose_text_is_held_back(connect):
    completions = connect().chat.completions
    for seed in range(20):
        request = {"model": "any", "messages": HI, "n": 4, "temperature": 1, "seed": seed, "logprobs": True}
        request |= {"max_tokens": 6, "stop": [f"{letter} never" for letter in " abcdefghijklmnopqrstuvwxyz"]}
        with completions.stream(**request) as stream:
            list(stream)
            streamed = stream.current_completion_snapshot
        for ours, whole in zip(streamed.choices, completions.create(**request).choices, strict=True):
            assert (ours.message.content, ours.logprobs.content) == (whole.message.content, whole.logprobs.content)


def test_it_parses_a_pydantic_model(connect):
    parse = connect().chat.completions.parse
    assert isinstance(parse(model="any", messages=HI, response_format=Verdict).choices[0].message.parsed, Verdict)
    with pytest.raises(openai.LengthFinishReasonError):
        parse(model="any", messages=HI, response_format=Verdict, max_tokens=2)


def test_it_calls_a_tool_and_sends_the_result(connect, model_copy):
    completions = connect(model=dictate(model_copy, *SYNTAXES["qwen"][:2])).chat.completions
    request = {"model": "any", "messages": HI, "tools": TOOLS}
    whole = completions.create(**request)
    with completions.stream(**request) as stream:
        done = [event.name for event in stream if event.type == "tool_calls.function.arguments.done"]
        streamed = stream.get_final_completion()
    assert done == [CALL["name"]]
    for (choice,) in (whole.choices, streamed.choices):
        (call,) = choice.message.tool_calls
        assert {"name": call.function.name, "arguments": json.loads(call.function.arguments)} == CALL
        assert choice.finish_reason == "tool_calls" and not choice.message.content
        turns = [*HI, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Gone."}]
        assert completions.create(**request | {"messages": turns}).usage.prompt_tokens > whole.usage.prompt_tokens


def test_it_sends_an_image(rote, connect, tmp_path):
    picture = write_pattern(tmp_path, 40, 30)
    url = "data:image/png;base64," + base64.b64encode(picture.read_bytes()).decode()
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Hi"}]
    answer = connect(model=VISION_MODEL).chat.completions.create(
        model="any", messages=[{"role": "user", "content": content}], max_tokens=6, logprobs=True
    )
    expected = rote("run", "-m", VISION_MODEL, "--json", "-n", 6, "--logprobs", 0, "--image", picture, "Hi").json()
    assert [entry.logprob for entry in answer.choices[0].logprobs.content] == [
        e["logprob"] for e in expected["logprobs"]
    ]


def test_it_knows_the_errors(connect):
    with pytest.raises(openai.AuthenticationError):
        connect("barley").models.list()
    with pytest.raises(openai.BadRequestError) as caught:
        connect().completions.create(model="any", prompt=[5] * 5000)
    assert caught.value.code == "context_length_exceeded"
