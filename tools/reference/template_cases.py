"""Writes what transformers renders for the chat template tests, into tests/data/chat/.

Run as `python -m tools.reference.template_cases FOLDER`, where FOLDER holds published templates as NAME.jinja, at any
depth. Their text is not ours to commit, so only a digest of each prompt is kept.
"""

import argparse
import json
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

from jinja2 import TemplateError
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

Object = dict[str, Any]

DATA = Path("tests/data/chat")
NOW = datetime(2024, 3, 9)
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
# It would take each character of a string for a part, so the reference gives it lists.
NEEDS_PARTS = {"idefics3"}

SNIPPET_ARGUMENTS = {
    "word": "héllo😀",
    "numbers": [3, 1, 2],
    "data": {"b": "é<'/", "a": [1, 2.0]},
    "people": [{"name": "Al", "age": 40, "pet": {"kind": "cat"}}, {"name": "bo", "age": 7}],
}


def say(role: str, content: Any, **fields: Any) -> Object:
    return {"role": role, "content": content, **fields}


def conversations() -> dict[str, Object]:
    system = say("system", " Answer briefly.\n")
    question = say("user", "Is it warm in Zürich? 😀 <b>'\"")
    turns = [say("user", " Hi\n"), say("assistant", "\nHello. "), question]
    properties = {"city": {"type": "string", "description": 'It\'s <a> "name"'}, "days": {"default": 1.0, "enum": []}}
    function = {"name": "weather", "description": "Météo", "parameters": {"type": "object", "properties": properties}}
    tools = [{"type": "function", "function": function}, {"type": "function", "function": {"name": "time"}}]

    def calls(*arguments: Any) -> Object:
        made = [{"id": "abcdefghi", "function": {"name": "weather", "arguments": one}} for one in arguments]
        return say("assistant", "", tool_calls=made)

    call = calls({"city": "Zürich", "days": 2, "exact": None})
    result = say("tool", '{"celsius": 21.5}', tool_call_id="abcdefghi")
    thought = say("assistant", "<think>\nHm.\n</think>\n\nYes.")
    cases: dict[str, tuple[list[Object], Object]] = {
        "one turn": ([question], {}),
        "empty content": ([say("user", "")], {}),
        "system": ([system, question], {}),
        "system alone": ([system], {}),
        "system switches": ([say("system", "Be kind. /no_think /system_override"), question], {}),
        "several turns": (turns, {}),
        "system and several turns": ([system, *turns], {}),
        "finished": (turns[:2], {"add_generation_prompt": False}),
        "out of turn": ([question, question], {}),
        "unknown role": ([question, say("critic", "No.")], {}),
        "thinking on": ([question], {"enable_thinking": True}),
        "thinking off": (turns, {"enable_thinking": False}),
        "earlier thought": ([question, thought, question], {}),
        "last thought": ([question, thought], {"add_generation_prompt": False}),
        "reasoning field": ([question, say("assistant", "Yes.", reasoning_content="\nHm.")], {}),
        "tools": ([question], {"tools": tools}),
        "tools and system": ([system, *turns], {"tools": tools, "tools_in_user_message": False}),
        "tools and system alone": ([system], {"tools": tools}),
        "tool call": ([question, call, result], {"tools": tools}),
        "tool call answered": ([question, call, result, say("assistant", "Yes."), question], {"tools": tools}),
        "two tool calls": ([question, calls({"city": "A"}, {}), result, result], {"tools": tools}),
        "arguments as text": ([question, calls('{"city": "A"}'), result], {"tools": tools}),
        "no content": ([question, {**call, "content": None}, result], {"tools": tools}),
        "bad call id": ([question, call, {**result, "tool_call_id": "1"}], {"tools": tools}),
        "built-in tools": ([question, calls({"city": "A"})], {"builtin_tools": ["weather", "code_interpreter"]}),
        "own date": ([question], {"date_string": "1 May 2020"}),
    }
    return {name: {"messages": messages, "arguments": arguments} for name, (messages, arguments) in cases.items()}


def render(template: str, messages: list[Object], arguments: Object) -> Object:
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **SPECIAL_TOKENS)
    options = {"add_generation_prompt": True, **arguments}
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = NOW
        try:
            return {"text": tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False, **options)}
        except (TemplateError, TypeError, ValueError, LookupError, ArithmeticError, SyntaxError) as error:
            # Jinja's own errors are subclasses.
            return {"raised": str(error)} if type(error) is TemplateError else {"error": type(error).__name__}


def digest(text: str) -> str:
    """64-bit FNV-1a."""
    state = 0xCBF29CE484222325
    for byte in text.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return f"{state:016x}"


def as_parts(message: Object) -> Object:
    content = message["content"]
    return {**message, "content": [{"type": "text", "text": content}]} if isinstance(content, str) else message


def published_cases(folder: Path) -> list[Object]:
    cases = []
    for path in sorted(folder.rglob("*.jinja")):
        for name, request in conversations().items():
            messages = [as_parts(one) if path.stem in NEEDS_PARTS else one for one in request["messages"]]
            ((outcome, text),) = render(path.read_text(), messages, request["arguments"]).items()
            kept = text if outcome == "error" else digest(text)
            cases.append({"template": str(path.relative_to(folder)), "conversation": name, outcome: kept})
    return cases


def continued_cases(folder: Path) -> list[Object]:
    messages = [say("user", "Count."), say("assistant", "One, two, ")]
    arguments = {"add_generation_prompt": False, "continue_final_message": True}
    cases = []
    for path in sorted(folder.rglob("*.jinja")):
        fitted = [as_parts(one) if path.stem in NEEDS_PARTS else one for one in messages]
        text = render(path.read_text(), fitted, arguments)["text"]
        cases.append({"template": str(path.relative_to(folder)), "messages": messages, "text": digest(text)})
    return cases


def snippet_cases() -> list[Object]:
    lines = (DATA / "snippets.txt").read_text().split("\n")
    templates = [line.replace("¶", "\n") for line in lines if line and not line.startswith("#")]
    templates.append("a\r\n{% if true %}\r\nb\rc{{ 'd\r\ne' }}{% endif %}\r\n")
    return [{"template": one, **render(one, [say("user", "Hi")], SNIPPET_ARGUMENTS)} for one in templates]


def write(name: str, inputs: Object, cases: list[Object]) -> None:
    """One case a line, so that a change reads well in a diff."""
    rows = ",\n".join(json.dumps(case, ensure_ascii=False) for case in cases)
    (DATA / name).write_text(f'{{"inputs": {json.dumps(inputs, ensure_ascii=False)},\n"cases": [\n{rows}\n]}}\n')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    write("published.json", conversations(), published_cases(folder))
    write("continued.json", {}, continued_cases(folder))
    write("snippets.json", SNIPPET_ARGUMENTS, snippet_cases())


if __name__ == "__main__":
    main()
