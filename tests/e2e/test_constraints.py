"""--schema and --choice, judged by Python's jsonschema."""

import datetime
import json
import os
import random
import uuid
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal

import pytest
from checkpoints import (
    END,
    START,
    add_tokens,
    make_bigram_model,
    make_reciting_model,
    take_tokenizer,
    update_json,
)
from jobs import lines, parse

DATA = Path(__file__).resolve().parents[1] / "data"
CASES = json.loads((DATA / "schemas/cases.json").read_text())
FLAG = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}


@pytest.fixture(scope="module")
def is_valid():
    jsonschema = pytest.importorskip("jsonschema")
    pytest.importorskip("rfc3339_validator")  # Without it, any string passes for a date-time.
    validator = jsonschema.Draft202012Validator

    def judge(schema, text):
        try:
            document = json.loads(text, parse_constant=int)  # NaN is not JSON.
        except ValueError:
            return False
        return validator(schema, format_checker=validator.FORMAT_CHECKER).is_valid(document)

    return judge


def pydantic_models():
    pydantic = pytest.importorskip("pydantic")
    model, field = pydantic.BaseModel, pydantic.Field
    word = Annotated[str, field(max_length=8)]

    class Mood(Enum):
        GLAD = "glad"
        SAD = "sad"

    class Review(model):
        """A label, and why."""

        mood: Mood = field(description="How it sounds")
        stars: int = field(ge=1, le=5)
        confidence: float = field(gt=0, le=1)
        topics: list[word] = field(max_length=3)

    class Event(model):
        model_config = pydantic.ConfigDict(extra="forbid")
        id: uuid.UUID
        day: datetime.date
        start: datetime.datetime | None = None

    class Cat(model):
        kind: Literal["cat"]
        lives: pydantic.PositiveInt

    class Dog(model):
        kind: Literal["dog"]
        name: word | None

    class Owner(model):
        pets: list[Cat | Dog] = field(min_length=1, max_length=2)
        home: tuple[float, float]
        tag: int | word = 0

    class Folder(model):
        name: word = field(min_length=1, examples=["a"])
        inside: list["Folder"] = field(default=[], max_length=1)

    return [Review, Event, Cat, Dog, Owner, Folder]


@pytest.fixture(params=["byte-level", "sentencepiece", "llama2", "real llama2"])
def random_model(request, model_copy):
    """Random weights and one kind of vocabulary."""
    if request.param == "byte-level":
        return model_copy
    folder = DATA / "tokenizers" / request.param
    if request.param == "real llama2":
        if "ROTE_OUTSIDE_DATA" not in os.environ:
            pytest.skip("ROTE_OUTSIDE_DATA is not set")
        folder = Path(os.environ["ROTE_OUTSIDE_DATA"]) / "tokenizers/llama2"
    return take_tokenizer(model_copy, folder, 32000 if request.param == "real llama2" else 544)


def answers(rote, model, rows, *flags, code=0):
    rows = [row if "custom_id" in row else {"prompt": "Go"} | row for row in rows]
    return parse(rote("batch", "-", "-m", model, "--temperature", 1, *flags, input=lines(rows), code=code).stdout)


def save(folder, schema):
    (folder / "schema.json").write_text(json.dumps(schema))
    return folder / "schema.json"


def test_the_matchers_cases_are_labelled_as_jsonschema_does(is_valid):
    for case in CASES:
        assert [text for text in case["valid"] if not is_valid(case["schema"], text)] == [], case["name"]
        assert [text for text in case["invalid"] if is_valid(case["schema"], text)] == [], case["name"]


def test_every_result_is_valid_and_few_are_truncated(rote, random_model, is_valid, record_property):
    models = pydantic_models()
    schemas = [model.model_json_schema() for model in models]
    schemas += [case["schema"] for case in CASES if "unbounded" not in case]
    assert len(schemas) > 50
    rows = [{"schema": schema, "n": 20, "metadata": index} for index, schema in enumerate(schemas)]
    records = answers(rote, random_model, rows, "--top-k", 0, "-n", 256, code=None)
    assert len(records) == 20 * len(schemas)
    errors = [record["error"]["code"] for record in records if "error" in record]
    record_property("truncated", f"{len(errors)} of {len(records)}")
    assert set(errors) <= {"truncated"} and len(errors) < len(records) / 10
    for record in (record for record in records if "error" not in record):
        assert record["finish_reason"] == "stop" and is_valid(schemas[record["metadata"]], record["text"]), record
        if record["metadata"] < len(models):
            models[record["metadata"]].model_validate_json(record["text"])
    assert len({record["text"] for record in records}) > len(records) / 3


def test_schemas_without_bounds_give_valid_results_too(rote, model_copy, is_valid):
    # It likes to close strings, and to try a listed name where only others may come.
    likely = {token: 0 for token in ['"', "}", "]", ",", ":", "a", "b", "\\u0061", "1", "true", "{", "["]}
    make_bigram_model(model_copy, {START: likely})
    rows = [{"schema": case["schema"], "n": 40, "metadata": case["schema"]} for case in CASES if "unbounded" in case]
    records = answers(rote, model_copy, rows, "-n", 300, code=None)
    results = [record for record in records if "error" not in record]
    assert len(results) > 0.9 * 40 * len(rows)
    assert [record for record in results if not is_valid(record["metadata"], record["text"])] == []


SCALARS = [None, True, False, 0, 1, -1, 2, 1.5, -0.5, "", "a", "ab", "éé€"]
VALUES = [*SCALARS, [], [1], [None, "a"], {}, {"a": 1}, {"a": None, "b": "a"}]


def random_schema(rng, depth):
    def child():
        return random_schema(rng, depth - 1) if depth and rng.random() < 0.9 else rng.choice([False, {"type": "null"}])

    keywords = {
        "enum": lambda: rng.sample(VALUES, 6),
        "const": lambda: rng.choice(VALUES),
        "anyOf": lambda: [child(), child()],
        "$ref": lambda: "#/$defs/shared",
        "properties": lambda: {name: child() for name in rng.sample("ab", rng.randint(1, 2))},
        "required": lambda: rng.sample("ab", 1),
        "additionalProperties": child,
        "items": child,
        "prefixItems": lambda: [child(), child()],
    }
    keywords |= {key: lambda: rng.randint(0, 2) for key in ("minItems", "maxItems", "minLength", "maxLength")}
    bounds = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
    keywords |= {key: lambda: rng.choice([-1, -0.5, 0, 1, 1.5, 2]) for key in bounds}
    types = rng.sample(["null", "boolean", "integer", "number", "string", "array", "object"], rng.randint(1, 3))
    return {"type": types} | {key: keywords[key]() for key in rng.sample(sorted(keywords), rng.randint(1, 4))}


def test_keywords_hold_in_any_combination(rote, tiny_llama, is_valid):
    rng = random.Random(0)
    shared = {"$defs": {"shared": {"maximum": 1, "maxLength": 1, "required": ["a"], "items": {"$ref": "#"}}}}
    schemas = [random_schema(rng, 2) | shared for _ in range(400)]
    rows = [{"schema": schema, "n": 3, "metadata": schema} for schema in schemas]
    outcomes = {"valid": 0, "truncated": 0, "invalid_request": 0}
    for record in answers(rote, tiny_llama, rows, "-n", 40, code=1):
        schema, outcome = record["metadata"], record.get("error", {"code": "valid"})["code"]
        outcomes[outcome] += 1
        assert outcome != "valid" or is_valid(schema, record["text"]), record
        if outcome == "invalid_request":
            assert "cannot be satisfied" in record["error"]["message"]
            assert [value for value in VALUES if is_valid(schema, json.dumps(value))] == [], schema
    assert outcomes["valid"] > 600 and outcomes["invalid_request"] > 60


def test_each_choice_can_come_and_nothing_else(rote, random_model):
    choices = ["a", "ab", " a", "é", '"']
    for flags in ([], ["--raw"]):
        records = answers(rote, random_model, [{"choices": choices, "n": 150}], "--temperature", 50, *flags)
        assert {record["text"] for record in records} == set(choices)


def test_tokens_are_the_same_in_a_batch_of_constrained_and_free_rows(rote, tiny_llama, tmp_path):
    rows = [{"schema": case["schema"]} for case in CASES] + [{"choices": ["yes", "no"]}, {}] * 15
    settings = [{}, {"top_p": 0.8, "repetition_penalty": 1.3}, {"temperature": 0}]
    rows = [row | {"id": index, "prompt": "Go " * index} | settings[index % 3] for index, row in enumerate(rows)]
    flags = ["-n", 40, "--logprobs", 2]
    alone = answers(rote, tiny_llama, rows, *flags, "--max-batch", 1, code=1)
    random.Random(0).shuffle(rows)
    for engine in (["--max-batch", 256], ["--max-batch", 7, "--kv-tokens", 400, "--prefill-chunk", 17]):
        together = sorted(answers(rote, tiny_llama, rows, *flags, *engine, code=1), key=lambda record: record["id"])
        assert [record | {"line": 0} for record in together] == [record | {"line": 0} for record in alone]
    row = next(row for row in rows if row["id"] == 12)
    flags += ["--schema", save(tmp_path, row["schema"]), "--temperature", 1, "--seed", alone[12]["seed"]]
    assert rote("run", "-m", tiny_llama, "--json", *flags, row["prompt"]).json() | {"id": 12} == alone[12]


def test_a_rows_constraint_replaces_the_flag_and_is_in_its_hash(rote, tiny_llama, tmp_path):
    reordered = [{"properties": dict.fromkeys(names, {"const": 1}), "required": ["a", "b"]} for names in ("ab", "ba")]
    rows = [
        {},
        {"choices": ["x"]},
        *({"schema": schema} for schema in reordered),
        {"response_format": {"type": "text"}},
    ]
    records = answers(rote, tiny_llama, [row | {"seed": 1} for row in rows], "--schema", save(tmp_path, FLAG))
    flag, choice, first, second, free = (record["text"] for record in records)
    assert ([*json.loads(flag)], choice) == (["ok"], "x")
    assert ([*json.loads(first)], [*json.loads(second)]) == (["a", "b"], ["b", "a"])
    assert free == answers(rote, tiny_llama, [{"seed": 1}])[0]["text"]
    assert len({record["request_hash"] for record in records}) == len(rows)


def test_openai_response_format(rote, model_copy):
    make_bigram_model(model_copy, {START: {"Hi": 30, "}": 20, "true": 10, "{": 0}, "Hi": {END: 0}})
    formats = [{"type": "json_schema", "json_schema": {"name": "flag", "strict": True, "schema": FLAG}}]
    formats += [{"type": "json_object"}, {"type": "text"}]
    bodies = [{"messages": [{"role": "user", "content": "Go"}], "response_format": form} for form in formats]
    rows = [{"custom_id": f"r{i}", "url": "/v1/chat/completions", "body": body} for i, body in enumerate(bodies)]
    choices = [record["response"]["body"]["choices"][0] for record in answers(rote, model_copy, rows)]
    flag, anything, free = (choice["message"]["content"] for choice in choices)
    assert (json.loads(flag), json.loads(anything), free) == ({"ok": True}, {}, "Hi")


def test_an_answer_that_is_cut_short_is_an_error_that_keeps_its_start(rote, tiny_llama, tmp_path):
    flags = ["-m", tiny_llama, "--schema", save(tmp_path, {"type": "string", "minLength": 900}), "-n", 5, "Go"]
    result = rote("run", "--json", *flags, code=3).json()
    assert result["error"]["code"] == "truncated" and result["text"].startswith('"') and "finish_reason" not in result
    assert "raise --max-tokens" in rote("run", *flags, code=3).stderr


def test_a_constraint_turns_thinking_off_unless_it_is_set(rote, model_copy):
    thought = {"<think>": {"Hmm": 8}, "Hmm": {"</think>": 8}, "</think>": {"\n\n": 8}, "\n\n": {"Sure": 8, "no": 7}}
    add_tokens(make_bigram_model(model_copy, {START: {"<think>": 8, "yes": 7}} | thought), "yes", "no")
    template = "{{ messages[-1].content }}{{ ' off' if enable_thinking is false }}"
    update_json(model_copy / "tokenizer_config.json", chat_template=template)
    request = json.dumps({"prompt": "Go", "choices": ["yes"]})
    assert rote("tokenize", "-m", model_copy, "--chat", "--text", input=request).stdout == "Go off"
    flags = ["-m", model_copy, "--json", "--choice", "yes", "--choice", "no", "Go"]
    result = rote("run", *flags).json()
    assert result["text"] == "yes" and "reasoning" not in result
    flags += ["--template-arg", "enable_thinking=true"]
    result = rote("run", *flags).json()
    assert (result["reasoning"], result["text"]) == ("Hmm", "no")
    make_reciting_model(model_copy, "<think>", "Hmm", END)
    assert rote("run", *flags, code=3).json()["error"]["code"] == "truncated"


def test_a_vocabulary_that_cannot_spell_the_answer_fails_the_row(rote, model_copy):
    tokenizer = json.loads((model_copy / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"]["~~"] = tokenizer["model"]["vocab"].pop("~")
    (model_copy / "tokenizer.json").write_text(json.dumps(tokenizer))
    good, bad = answers(rote, model_copy, [{"schema": {"const": "a~~"}}, {"schema": {"const": "a~"}}], code=1)
    assert good["text"] == '"a~~"' and "vocabulary" in bad["error"]["message"]
    rows = [{"choices": ["a", "a~"]}, {"schema": {"enum": ["a", "a~"]}}]
    assert all('no tokens for "a~"' in record["error"]["message"] for record in answers(rote, model_copy, rows, code=1))


def test_check_records_constrained_cases_and_weighs_near_matches_among_allowed_tokens(rote, model_copy, tmp_path):
    suite = tmp_path / "suite.jsonl"
    suite.write_text('{"prompt": "Go", "expect": {"matches": "^(yes|no)$"}}')
    add_tokens(make_bigram_model(model_copy, {START: {"Well": 20, "yes": 8, "no": 7.9375}}), "yes", "no")
    rote("check", suite, "--record", suite, "-m", model_copy, "--choice", "yes", "--choice", "no")
    assert "1 passed" in rote("check", suite, "-m", model_copy).stdout
    suite.write_text(suite.read_text().replace('"build":"', '"build":"another'))
    make_bigram_model(model_copy, {START: {"Well": 20, "yes": 7.9375, "no": 8}})
    assert "near matches: 1;" in rote("check", suite, "-m", model_copy).stdout
    suite.write_text(suite.read_text().replace('["yes","no"]', '["no"]'))
    assert "breaks the schema or choices" in rote("check", suite, "-m", model_copy, code=1).stdout


def nested(depth, wrap):
    return wrap(nested(depth - 1, wrap)) if depth else {"type": "null"}


def chain(count, link):
    return {
        "$ref": "#/$defs/0",
        "$defs": {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(count)} | {count: {}},
    }


def holder(schema, name="a"):
    return {"properties": {name: schema}, "required": [name]}


REFUSED = {
    **{f'keyword "{key}", at "#/properties/a"': holder({key: []}) for key in ("not", "if", "patternProperties")},
    '"iri" at "#/format"': {"format": "iri"},
    '"text" at "#/type/1"': {"type": ["null", "text"]},
    '-1 at "#/minItems"': {"minItems": -1},
    "the one list of schemas": {"items": [{}], "prefixItems": [{}]},
    '"other.json" at': {"$ref": "other.json"},
    '"#/$defs/absent" leads to no schema': {"$ref": "#/$defs/absent"},
    '"#/default" leads to no schema': {"$ref": "#/default", "default": 1},
    "fits in 64 bits": {"const": 10**30},
    "circle": {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
    "over 64 steps": chain(65, lambda link: link),
    "nests over 64": nested(65, lambda inner: {"items": inner}),
    "nested over 128": nested(70, holder),
    "the limit is 512": {"description": "a" * (512 << 10)},
    "at most 1000 names": {"properties": {str(i): {} for i in range(1001)}},
    "over 1000 properties": {"required": [str(i) for i in range(1001)]},
    "over 50000 parts": {"enum": list(range(50_000))},
    "steps to compile": chain(40, lambda link: link | {"anyOf": [{"minLength": 1}, {"maxLength": 9}]}),
    "cannot be satisfied at its top": {"type": "integer", "exclusiveMinimum": 1, "exclusiveMaximum": 2},
    'cannot be satisfied at "/user/name"': holder(holder({"minLength": 3, "maxLength": 2}, "name"), "user"),
    'cannot be satisfied at "/a/a/a': holder({"$ref": "#"}),
    'cannot be satisfied at "/b"': {"required": ["b"], "additionalProperties": False},
    'cannot be satisfied at "/c"': holder({"type": "string", "enum": [1]}, "c"),
    "expected a JSON Schema": ["a"],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_schema_is_refused_before_the_model_loads(rote, tmp_path, cause):
    assert cause in rote.refusal(
        "run", "-m", tmp_path / "absent", "--schema", save(tmp_path, REFUSED[cause]), "Go", code=2
    )


def test_large_schemas_within_the_limits_work(rote, tiny_llama, is_valid):
    labels = [f"label number {i * 7919}" for i in range(10_000)]
    wide = {"properties": {f"field {i}": {"type": "integer"} for i in range(1000)}}
    schemas = [{"enum": labels}, wide, nested(63, lambda inner: {"items": inner, "minItems": 1, "maxItems": 1})]
    *records, choice = answers(rote, tiny_llama, [*({"schema": schema} for schema in schemas), {"choices": labels}])
    assert all(map(is_valid, schemas, (record["text"] for record in records))) and choice["text"] in labels


def test_a_row_that_cannot_be_constrained_fails_alone(rote, tiny_llama):
    rows = {
        "pattern": {"schema": {"pattern": "(?=a)"}},
        "only one of": {"schema": FLAG, "choices": ["a"]},
        "stop could cut": {"schema": FLAG, "stop": "}"},
        "choices is []": {"choices": []},
        'choices is [""]': {"choices": [""]},
        "response_format is": {"response_format": {"type": "json_schema", "json_schema": {"name": "a"}}},
        "use choices": {"guided_choice": ["a"]},
    }
    *failed, good = answers(rote, tiny_llama, [*rows.values(), {"choices": ["a"]}], code=1)
    assert good["text"] == "a"
    for cause, record in zip(rows, failed, strict=True):
        assert record["error"]["code"] == "invalid_request" and cause in record["error"]["message"]


def test_bad_flags(rote, tiny_llama_odd, tmp_path):
    schema = save(tmp_path, FLAG)
    for cause, flags in {
        "exclude each other": ["--schema", schema, "--choice", "a"],
        "--stop could cut": ["--choice", "a", "--stop", "b"],
        "absent.json": ["--schema", tmp_path / "absent.json"],
        "save the JSON in a file": ["--schema", json.dumps(FLAG)],
        "need a tokenizer": ["--choice", "a"],
    }.items():
        assert cause in rote.error("run", "-m", tiny_llama_odd, "--token-ids", 1, *flags, code=2)


def test_an_expectation_whose_references_fan_out_is_judged(rote, model_copy):
    schema = chain(20, lambda link: {"allOf": [link] * 9})
    row = {"prompt": "a", "expect": {"json_schema": schema}}
    model = make_reciting_model(model_copy, "true", END)
    assert "1 passed" in rote("check", "-", "-m", model, input=json.dumps(row)).stdout
