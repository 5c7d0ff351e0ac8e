"""Schemas as Pydantic and older drafts write them, and --regex, judged by Python's jsonschema and re."""

import datetime
import ipaddress
import json
import re
from typing import Annotated, Literal

import pytest
from jobs import lines, parse

pydantic = pytest.importorskip("pydantic")
jsonschema = pytest.importorskip("jsonschema")


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, pydantic.Field(ge=0, le=9)]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    barks: bool


FIELDS = {
    "pattern": pydantic.constr(pattern=r"^[A-Z]{2}-\d{2,4}(\.\w)?$"),
    "unanchored pattern": pydantic.constr(pattern=r"\d{2}", max_length=6),
    "email": pydantic.EmailStr,
    "url": pydantic.HttpUrl,
    "time": datetime.time,
    "duration": datetime.timedelta,
    "uuid4": pydantic.UUID4,
    "ipv4": ipaddress.IPv4Address,
    "set": set[Literal["a", "b", "c"]],
    "union": Annotated[Cat | Dog, pydantic.Field(discriminator="kind")],
    "enum keys": dict[Literal["x", "y"], bool],
    "bounded dict": Annotated[dict[str, bool], pydantic.Field(min_length=2, max_length=3)],
    "multiple": Annotated[int, pydantic.Field(multiple_of=7, gt=-100)],
}
OTHER_SCHEMAS = {
    "draft 4": {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "id": "a",
        "x-order": 1,
        "type": "array",
        "items": [{"type": "integer", "minimum": 0, "exclusiveMinimum": True, "maximum": 3}, {"type": "null"}],
        "additionalItems": False,
        "minItems": 1,
    },
    "all of": {"allOf": [{"type": "integer", "multipleOf": 4}, {"multipleOf": 6, "minimum": 1, "maximum": 999}]},
    "one of": {"oneOf": [{"type": "boolean"}, {"enum": ["a", "b"]}, {"const": "c"}]},
    "names": {
        "propertyNames": {"pattern": "^[ab]$"},
        "additionalProperties": {"type": "boolean"},
        "minProperties": 2,
    },
}


@pytest.fixture
def sample(rote, tiny_llama):
    """A random model would hardly ever close a string, so it is nudged to."""
    quote = rote("tokenize", "-m", tiny_llama, "--no-special", input='"').json()[0]

    def answers(**constraint):
        row = {"prompt": "Go", "n": 20, "temperature": 2, "top_k": 0, "max_tokens": 400, "logit_bias": {quote: 7}}
        return [
            record["text"]
            for record in parse(rote("batch", "-", "-m", tiny_llama, input=lines([row | constraint])).stdout)
        ]

    return answers


def check(schema, answers):
    kind = jsonschema.validators.validator_for(schema)
    formats = jsonschema.Draft202012Validator.FORMAT_CHECKER
    assert {"email", "uri", "time", "duration", "ipv4"} <= formats.checkers.keys()
    assert len(answers) == 20 and len(set(answers)) > 1
    for answer in answers:
        kind(schema, format_checker=formats).validate(json.loads(answer))


@pytest.mark.parametrize("name", FIELDS)
def test_pydantics_fields(sample, name):
    model = pydantic.create_model("Row", value=(FIELDS[name], ...))
    answers = sample(schema=model.model_json_schema())
    check(model.model_json_schema(), answers)
    if name != "url":  # HttpUrl asks for more than its schema says.
        for answer in answers:
            model.model_validate_json(answer)


@pytest.mark.parametrize("name", OTHER_SCHEMAS)
def test_other_schemas(sample, name):
    check(OTHER_SCHEMAS[name], sample(schema=OTHER_SCHEMAS[name]))


@pytest.mark.parametrize("pattern", [r"(yes|no|n/a)", r"^-?\d{1,3}(\.\d)?$", r'[^a-y\s]{2}"\\é+?', r"(?:a|bc){0,3}.\n"])
def test_a_regex_matches_the_whole_answer(sample, pattern):
    answers = sample(regex=pattern)
    assert len(set(answers)) > 1 and all(re.fullmatch(pattern, answer) for answer in answers), answers


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"type": "string", "maxlength": 3}, "did you mean maxLength"),
        ({"type": "integer", "min": 1}, "did you mean minimum"),
        ({"name": "x", "schema": {"type": "boolean"}}, "would allow anything"),
        ({"requried": ["a"]}, "did you mean required"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf"),
        ({"type": "number", "multipleOf": 0.5}, "multipleOf"),
        ({"type": "array", "items": {"type": "string"}, "uniqueItems": True}, "uniqueItems"),
        ({"type": "string", "pattern": "(?=a)b"}, "lookahead"),
        ({"type": "string", "pattern": "^[ab]*a[ab]{40}$"}, "too long to compile"),
        ({"type": "string", "pattern": "^((a{999}){999}){999}$"}, "too long to compile"),
        ({"type": "string", "format": "hostname"}, "hostname"),
        ({"patternProperties": {"a": {}}}, "patternProperties"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(rote, tiny_llama, tmp_path, schema, words):
    (tmp_path / "schema.json").write_text(json.dumps(schema))
    assert words in rote.refusal("run", "-m", tiny_llama, "--schema", tmp_path / "schema.json", "Go", code=2)
