"""rote check: expectations, recorded suites, near matches and reports."""

import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from checkpoints import END, START, make_bigram_model, make_reciting_model, update_json

EXAMPLES = Path(__file__).resolve().parents[2] / "docs/examples"
A, B, C = 10, 11, 12


def write_suite(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_suite(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def from_elsewhere(path, key="build"):
    """Makes a recorded suite seem to come from another build or device."""
    return write_suite(path, [row | {"recorded": row["recorded"] | {key: "another"}} for row in read_suite(path)])


def verdicts(outcome):
    lines = outcome.stdout.splitlines()
    passed = [line.startswith("PASS") for line in lines if line.startswith(("PASS ", "FAIL "))]
    assert lines[-1] == f"{sum(passed)} passed, {passed.count(False)} failed"
    assert outcome.returncode == (0 if all(passed) else 1)
    return passed


def worst_gap(outcome):
    return float(re.search(r"worst gap: (\S+) nats", outcome.stdout)[1])


def swap_layers(folder):
    """Renames layer 0's tensors to layer 1's, and the reverse."""
    path = folder / "model.safetensors"
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = re.sub(rb"layers\.([01])\.", lambda match: b"layers.%d." % (1 - int(match[1])), data[8:end])
    path.write_bytes(data[:8] + header + data[end:])


@pytest.fixture
def judge(rote, model_copy, tmp_path):
    """Checks (answer, expect) pairs on a model that gives those answers."""

    def judge(cases, *flags):
        answers = list(dict.fromkeys(answer for answer, _ in cases))
        spelled = [answer.encode().decode("latin-1") for answer in answers]
        make_bigram_model(model_copy, {START: {END: 8}} | {A + i: {text: 8} for i, text in enumerate(spelled)})
        rows = [{"prompt_token_ids": [A + answers.index(answer)], "expect": expect} for answer, expect in cases]
        suite = write_suite(tmp_path / "suite.jsonl", rows)
        return rote("check", suite, "-m", model_copy, "-n", 1, *flags, code=None)

    return judge


def test_each_expectation_passes_and_fails(judge, tiny_llama):
    token = len(json.loads((tiny_llama / "tokenizer.json").read_text())["model"]["vocab"])  # The answer joins these.
    answer = "Le café is open."
    pairs = {
        "equals": (answer, "Le café is shut."),
        "contains": (["café", "open"], ["café", "Open"]),
        "not_contains": ("shut", ["shut", "open"]),
        "matches": (r"^Le caf. is \w+\.$", "^open"),
        "token_ids": ([token], [token, 7]),
        "finish_reason": ("length", "stop"),
    }
    outcome = judge([(answer, {key: value}) for key, pair in pairs.items() for value in pair])
    assert verdicts(outcome) == [True, False] * len(pairs)
    assert 'equals: expected "Le café is shut.", got "Le café is open."' in outcome.stdout
    assert "token_ids: token 1 differs: expected 7, got the end" in outcome.stdout


def test_runaway_pattern_fails_its_case(judge):
    outcome = judge([("a" * 40 + "!b", {"matches": "^(a+)+b"}), ("fine", {"equals": "fine"})])
    assert verdicts(outcome) == [False, True] and "cannot be run" in outcome.stdout


def test_schemas_agree_with_the_jsonschema_package(judge):
    jsonschema = pytest.importorskip("jsonschema")
    documents = [
        1,
        1.0,
        2.5,
        "1",
        "é",
        "ab",
        None,
        True,
        [],
        [1, 1.0],
        [1, "a"],
        [[1]],
        {},
        {"a": 1},
        {"a": "x", "b": 2},
    ]
    tree = {"type": ["array", "integer"], "items": {"$ref": "#/$defs/tree"}}
    schemas = [
        *({"type": kind} for kind in ("integer", "number", "string", "null", "boolean", "array", "object")),
        *(True, False, {"not": {}}, {"const": 1}, {"const": []}, {"enum": ["1", None, {"a": 1}]}),
        *({key: 1} for key in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "maxLength", "maxItems")),
        *({key: 2} for key in ("minLength", "minItems", "minProperties")),
        {"maxProperties": 1, "title": "Small"},
        {"pattern": "^.$"},
        {"uniqueItems": True},
        {"items": {"type": "integer"}},
        {"items": False},
        {"items": [{"type": "integer"}]},
        {"items": [{"type": "integer"}], "additionalItems": False},
        {"items": [{}], "additionalItems": {"type": "string"}},
        {"contains": {"type": "string"}},
        {"required": ["a"]},
        {"properties": {"a": {"type": "string"}, "pattern": {}}},
        {"properties": {"a": False}},
        {"properties": {"a": {}}, "additionalProperties": False},
        {"additionalProperties": {"type": "integer"}},
        {"additionalProperties": {}},
        {"anyOf": [{"type": "string"}, {"minimum": 2}]},
        {"oneOf": [{"type": "integer"}, {"type": "number"}]},
        {"allOf": [{"type": "string"}, {"maxLength": 1}]},
        {"if": {"type": "string"}, "then": {"pattern": "b"}, "else": {"type": "array"}},
        {"$defs": {"tree": tree}, "$ref": "#/$defs/tree"},
        {"type": ["array", "integer"], "items": {"$ref": "#"}},
    ]
    documents += ["2024-02-29", "2023-02-29"]
    later = [
        {"prefixItems": [{"type": "integer"}]} | rest for rest in ({}, {"items": False}, {"items": {"const": "a"}})
    ]
    schemas += [{"format": "date"}, *later]
    pairs = [(document, schema) for schema in schemas for document in documents]
    cases = [(json.dumps(document, ensure_ascii=False), {"json_schema": schema}) for document, schema in pairs]
    *got, not_json = verdicts(judge([*cases, ("{'a': 1}", {"json_schema": True})]))

    def is_valid(document, schema):
        validator = jsonschema.Draft202012Validator if schema in later else jsonschema.Draft7Validator
        return validator(schema, format_checker=validator.FORMAT_CHECKER).is_valid(document)

    expected = [is_valid(*pair) for pair in pairs]
    assert [pair for pair, a, b in zip(pairs, got, expected, strict=True) if a != b] == [] and not not_json


@pytest.mark.parametrize(
    "row, cause",
    [
        ({}, "expects nothing"),
        ({"expect": {}}, "expects nothing"),
        ({"expect": "Paris"}, "expected an object"),
        ({"expect": {"contain": "a"}}, "expect.contain: there is no such expectation"),
        *(({"expect": {"contains": value}}, "expect.contains") for value in ("", [], None, 1, {"a": "b"})),
        ({"expect": {"matches": "("}}, "invalid at byte 1"),
        ({"expect": {"token_ids": [-1]}}, "expect.token_ids"),
        ({"expect": {"finish_reason": "eos"}}, "expect.finish_reason"),
        ({"expect": {"json_schema": {"items": {"patternProperties": {}}}}}, "patternProperties"),
        ({"expect": {"json_schema": {"$defs": {"a": {"format": "iri"}}, "$ref": "#/$defs/a"}}}, "uuid or uuid4"),
        ({"expect": {"json_schema": {"items": {"minitems": 1}}}}, "did you mean minItems"),
        ({"expect": {"json_schema": {"then": False}}}, "an if beside it"),
        ({"expect": {"json_schema": {"allOf": [{"$ref": "#"}]}}}, "circle"),
        ({"expect": {"json_schema": {"$ref": "other.json"}}}, "a place in this schema"),
        *(
            ({"expect": {"json_schema": schema}}, "expect.json_schema")
            for schema in ("a", {"type": "text"}, {"type": 1}, {"required": "a"}, {"pattern": "("}, {"properties": []})
        ),
        ({"expect": {"equals": "a"}, "temprature": 1}, "did you mean temperature"),
        ({"expect": {"equals": "a"}, "id": 1}, "on line 1 too"),
        ({"expect": {"token_ids": []}, "recorded": {"format": 2}}, "newer rote"),
        ({"expect": {"token_ids": []}, "recorded": "yes"}, "recorded is"),
    ],
)
def test_bad_row_is_refused_before_the_model_loads(rote, tmp_path, row, cause):
    suite = write_suite(tmp_path / "suite.jsonl", [{"prompt": "a", "expect": {"equals": "b"}}, {"prompt": "a"} | row])
    message = rote.error("check", suite, "-m", tmp_path / "absent", code=2)
    assert "suite.jsonl, line 2: " in message and cause in message


def test_bad_suite_or_flags(rote, tmp_path):
    suite = write_suite(tmp_path / "suite.jsonl", [])
    assert "no cases" in rote.error("check", suite, code=2)
    assert "write over" in rote.error("check", suite, "--junit", suite, code=2)
    assert ".jsonl" in rote.error("check", suite, "--record", tmp_path / "suite.csv", code=2)
    for value in ("nan", "inf", "-1", "1x"):
        assert "--tolerance" in rote.error("check", suite, "--tolerance", value, code=2)


def test_any_bytes_are_safe_in_both_reports(judge, tmp_path):
    answer = '\x1b[2J<a b="c">&]]>\x00\r\n\uffff'
    report = tmp_path / "report.xml"
    outcome = judge([(answer, {"equals": "\x9b\x7f"}), ("fine", {"equals": "fine"})], "--junit", report)
    assert verdicts(outcome) == [False, True] and not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", outcome.stdout)
    suite = ElementTree.parse(report).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert [(case.get("name"), case.find("failure") is None) for case in suite] == [("1", False), ("2", True)]
    assert suite[0].find("system-out").text == '\\x1b[2J<a b="c">&]]>\\x00\r\n\ufffd'


def test_recorded_suite_holds_its_settings_and_batchs_tokens(rote, tiny_llama, tmp_path):
    prompts, suite = tmp_path / "prompts.csv", tmp_path / "suite.jsonl"
    prompts.write_text("id,topic\nfirst,rain\n,snow\n")
    flags = ["-m", tiny_llama, "-n", 9, "--temperature", 0.9, "--seed", 5, "--system", "Be brief."]
    flags += ["--prompt-template", "About {topic}"]
    assert "sampled cases" in rote("check", prompts, "--record", suite, *flags).stderr
    results = [json.loads(line) for line in rote("batch", prompts, *flags).stdout.splitlines()]
    for row, result in zip(read_suite(suite), results, strict=True):
        assert all(row[key] == result[key] for key in ("id", "seed", "metadata"))
        assert row["expect"] == {"token_ids": result["token_ids"]}
    assert verdicts(rote("check", suite, "-m", tiny_llama, "--max-batch", 1)) == [True, True]
    before = suite.read_bytes()
    rote("check", suite, "--record", suite, "-m", tiny_llama)
    assert suite.read_bytes() == before


def test_case_without_an_answer_fails_and_nothing_is_recorded(rote, tiny_llama, tmp_path):
    suite = write_suite(tmp_path / "suite.jsonl", [{"prompt_token_ids": [A] * n} for n in (1, 40)])
    outcome = rote("check", suite, "-m", tiny_llama, "--context", 32, "--record", tmp_path / "new.jsonl", code=1)
    assert verdicts(outcome) == [True, False] and "context_length_exceeded" in outcome.stdout
    assert list(tmp_path.iterdir()) == [suite]


def test_greedy_unless_asked(rote, model_copy, tmp_path):
    make_bigram_model(model_copy, {START: {A: 8, B: 7.875}})
    update_json(model_copy / "generation_config.json", do_sample=True)
    suite = write_suite(tmp_path / "suite.jsonl", [{"prompt": "a", "expect": {"token_ids": [A] * 30}}])
    assert verdicts(rote("check", suite, "-m", model_copy, "-n", 30)) == [True]
    assert verdicts(rote("check", suite, "-m", model_copy, "-n", 30, "--top-k", 2, code=1)) == [False]


@pytest.mark.parametrize(
    "tokens, settings, gap",
    [
        ([B], {}, 0.125),
        ([B, C], {}, 1),
        ([B, C], {"max_tokens": 2}, 1),
        ([], {}, 2),  # The end of the text is a token like any other.
        ([B], {"prompt_token_ids": [B, 0], "repetition_penalty": 2}, 8 - 7.875 / 2),
        ([B, C], {"max_tokens": 1}, None),
        ([B], {"ignore_eos": True, "max_tokens": 3}, None),
        ([B, END], {}, None),
        ([9999], {}, None),
        ([B], {"temperature": 0.001}, None),
    ],
)
def test_gap_is_measured_from_the_best_token(rote, model_copy, tmp_path, tokens, settings, gap):
    make_bigram_model(model_copy, {START: {A: 8, B: 7.875, END: 6}, A: {END: 8}, B: {END: 8, C: 7}, C: {END: 8}})
    recorded = {"format": 1, "build": "0.1.0+0", "device": "cpu (AVX2)"}  # Suites of this form must always open.
    row = {"prompt_token_ids": [0], "expect": {"token_ids": tokens}, "recorded": recorded} | settings
    check = ["check", write_suite(tmp_path / "suite.jsonl", [row]), "-m", model_copy, "--tolerance"]
    if gap is None:
        assert verdicts(rote(*check, 1000, code=1)) == [False]
        return
    near = rote(*check, gap + 0.01)
    assert "near match: token 0 differs" in near.stdout and worst_gap(near) == pytest.approx(gap, abs=0.005)
    assert verdicts(rote(*check, gap - 0.01, code=1)) == [False]


def test_gap_late_in_an_answer_is_that_of_generation(rote, tiny_llama, tmp_path):
    flags = ["-m", tiny_llama, "-n", 40, "--ignore-eos", "--prefill-chunk", 5]
    result = rote("run", "Tell me more", "--json", "--logprobs", 2, "--temperature", 0, *flags).json()
    best, second = result["logprobs"][-1]["top"]
    row = {"prompt": "Tell me more", "expect": {"token_ids": [*result["token_ids"][:-1], second["token_id"]]}}
    suite = write_suite(tmp_path / "suite.jsonl", [row | {"recorded": {"format": 1, "build": "", "device": ""}}])
    outcome = rote("check", suite, "--tolerance", 100, *flags)
    assert "recorded token 39 is" in outcome.stdout
    assert worst_gap(outcome) == pytest.approx(best["logprob"] - second["logprob"], rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("key", ["build", "device"])
def test_only_another_platform_gets_near_matches(rote, model_copy, tmp_path, key):
    suite = write_suite(tmp_path / "suite.jsonl", [{"prompt": "a", "stop": "."}])
    make_bigram_model(model_copy, {START: {"Yes.": 8, "No.": 7.9375}})
    rote("check", suite, "--record", suite, "-m", model_copy)
    make_bigram_model(model_copy, {START: {"Yes.": 7.9375, "No.": 8}})
    assert "this build and device" in rote("check", suite, "-m", model_copy, code=1).stdout
    assert "near matches: 1;" in rote("check", from_elsewhere(suite, key), "-m", model_copy).stdout


def test_a_recording_names_its_quantisation(rote, model_copy, tmp_path):
    suite = write_suite(tmp_path / "suite.jsonl", [{"prompt": "a", "stop": "."}])
    make_bigram_model(model_copy, {START: {"Yes.": 8}})
    rote("check", suite, "--record", suite, "-m", model_copy, "--quantize", "q8_0")
    make_bigram_model(model_copy, {START: {"No.": 8}})
    assert "this build and device" in rote("check", suite, "-m", model_copy, "--quantize", "q8_0", code=1).stdout
    assert re.search("nats below.*recorded on .*--quantize q8_0", rote("check", suite, "-m", model_copy, code=1).stdout)


def test_openai_rows_can_be_recorded_and_checked(rote, tiny_llama, tmp_path):
    body = {"model": "any", "messages": [{"role": "user", "content": "Hi"}], "max_completion_tokens": 3, "n": 1}
    rows = write_suite(tmp_path / "rows.jsonl", [{"custom_id": "a", "url": "/v1/chat/completions", "body": body}])
    suite = tmp_path / "suite.jsonl"
    rote("check", rows, "--record", suite, "-m", tiny_llama)
    answer = rote("run", "-m", tiny_llama, "--json", "--temperature", 0, "-n", 3, "Hi").json()
    assert [(row["id"], row["expect"]["token_ids"]) for row in read_suite(suite)] == [("a", answer["token_ids"])]
    assert verdicts(rote("check", suite, "-m", tiny_llama)) == [True]


def test_near_matches_load_no_second_copy_of_the_weights(rote, model_copy, tmp_path):
    suite = write_suite(tmp_path / "suite.jsonl", [{"prompt_token_ids": [0], "max_tokens": 1}])
    update_json(model_copy / "config.json", intermediate_size=1 << 14)
    make_reciting_model(model_copy, A)
    check = ["check", suite, "-m", model_copy, "--stats"]
    alone = rote(*check, "--record", suite).stats()
    make_reciting_model(model_copy, B)
    from_elsewhere(suite)
    scored = rote(*check, "--tolerance", 100).stats()
    assert int(scored["pool_peak_bytes"]) < 1.5 * int(alone["pool_peak_bytes"])


def test_swapped_layers_fail_a_recorded_suite(rote, model_copy, tmp_path):
    suite = write_suite(tmp_path / "suite.jsonl", [{"prompt": f"Row {number}"} for number in range(5)])
    rote("check", suite, "--record", suite, "-m", model_copy, "-n", 16, "--ignore-eos")
    assert verdicts(rote("check", suite, "-m", model_copy)) == [True] * 5
    swap_layers(model_copy)
    assert verdicts(rote("check", suite, "-m", model_copy, code=1)) == [False] * 5
    assert verdicts(rote("check", from_elsewhere(suite), "-m", model_copy, code=1)) == [False] * 5


def test_example_suite_passes(rote, default_model):
    assert verdicts(rote("check", EXAMPLES / "smoke.jsonl", "-m", default_model)) == [True] * 4


def test_suite_recorded_on_a_cpu_passes_here_but_not_with_swapped_layers(rote, default_model, tmp_path):
    suite = EXAMPLES / "recorded.jsonl"
    assert verdicts(rote("check", suite, "-m", default_model)) == [True] * 20
    damaged = Path(shutil.copytree(default_model, tmp_path / "model", copy_function=shutil.copyfile))
    swap_layers(damaged)
    first = write_suite(tmp_path / "first.jsonl", read_suite(suite)[:2])
    assert verdicts(rote("check", from_elsewhere(first), "-m", damaged, code=1)) == [False] * 2
