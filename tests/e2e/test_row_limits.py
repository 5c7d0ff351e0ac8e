"""Request files past a limit get a message that names it, and rows at a limit still run and resume."""

import json

import pytest
from jobs import parse

MAX_ROW_BYTES = 64 << 20
MAX_COLUMNS = 16384
MAX_DEPTH = 126
MAX_ITEMS = 1 << 21
MAX_IMAGES = 1 << 16


def nested(depth):
    return "[" * depth + "]" * depth


def keys(count):
    return {f"k{number}": 0 for number in range(count)}


@pytest.mark.parametrize(
    ("name", "start", "line"),
    [
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": "', 2),
        ("a.txt", "a\nb\nc", 3),
        ("a.csv", "prompt", 1),
        ("a.tsv", "prompt\na", 2),
    ],
)
def test_a_row_without_end(rote, tmp_path, name, start, line):
    with (tmp_path / name).open("w") as file:
        file.write(start)
        file.truncate(4 << 30)
    message = rote.refusal("batch", tmp_path / name, "-m", tmp_path / "absent", code=2)
    assert f"the row on line {line} of {tmp_path / name} is over 64.0 MiB" in message


def test_an_element_without_end(rote, tmp_path):
    (tmp_path / "a.json").write_text('[{"prompt": "a"},\n{"prompt":\n"' + "a" * (70 << 20))
    message = rote.refusal("batch", tmp_path / "a.json", "-m", tmp_path / "absent", code=2)
    assert f"the row on line 2 of {tmp_path / 'a.json'} is over 64.0 MiB" in message


def test_a_cell_of_many_lines(rote, tmp_path):
    (tmp_path / "a.csv").write_text('id,prompt\n1,"' + ("a" * 1023 + "\n") * (MAX_ROW_BYTES // 1024) + '"\n')
    message = rote.refusal("batch", tmp_path / "a.csv", "-m", tmp_path / "absent", code=2)
    assert "the row on line 2 of" in message and "is over 64.0 MiB" in message


def test_a_row_without_end_on_stdin_keeps_the_rows_before_it(rote, make_job):
    job = make_job([{"id": "a", "prompt": "a"}])
    outcome = rote("batch", "-", *job.flags, input=job.input.read_text() + "a" * (MAX_ROW_BYTES + 1), code=2)
    assert "the row on line 2 of stdin is over 64.0 MiB" in outcome.stderr
    assert outcome.stdout == job.stream()


@pytest.mark.parametrize(
    ("text", "line"),
    [("prompt" + "," * MAX_COLUMNS, 1), ("id,prompt\na,b\nc" + "," * MAX_COLUMNS, 3), ("sep= \n" + " " * 10**7, 2)],
    ids=["header", "row", "spaces"],
)
def test_too_many_columns(rote, tmp_path, text, line):
    (tmp_path / "a.csv").write_text(text)
    message = rote.refusal("batch", tmp_path / "a.csv", "-m", tmp_path / "absent", code=2)
    assert f"the row on line {line} of" in message and "has over 16384 columns" in message


PAST_A_LIMIT = {
    "is nested over 126 levels deep": lambda: f'"key": {nested(MAX_DEPTH)}',
    "has over 16384 keys of its own": lambda: json.dumps(keys(MAX_COLUMNS - 1))[1:-1],
    "has over 2097152 keys and values": lambda: '"metadata": [' + "{}," * (MAX_ITEMS // 2) + "{}]",
}


@pytest.mark.parametrize("fault", PAST_A_LIMIT)
def test_a_json_row_past_a_limit_costs_only_itself(rote, make_job, fault):
    job = make_job([f'{{"id": "bad", "prompt": "a", {PAST_A_LIMIT[fault]()}}}', {"id": "good", "prompt": "b"}])
    assert f"line 1: the row {fault}" in rote.refusal("check", job.input, "-m", job.output, code=2)
    bad, good = parse(job.stream(code=1))
    assert bad["id"] == "bad" and fault in bad["error"]["message"] and "token_ids" in good


def test_only_the_outer_keys_of_a_row_count_as_its_own(make_job):
    inner = keys(MAX_COLUMNS + 1) | {"text": ":" * MAX_COLUMNS}
    job = make_job([{"id": "a", "prompt": "a", "inner": inner} | keys(MAX_COLUMNS - 3)])
    assert json.loads(job.stream())["metadata"] == {"inner": inner} | keys(MAX_COLUMNS - 3)


def test_an_openai_body_has_the_key_limit_of_a_row(rote, make_job):
    def row(name, count):
        return {"custom_id": name, "url": "/v1/completions", "body": {"prompt": "a"} | dict.fromkeys(keys(count - 1))}

    job = make_job([row("bad", MAX_COLUMNS + 1), row("good", MAX_COLUMNS)])
    assert "line 1: the body has over 16384 keys" in rote.refusal("check", job.input, "-m", job.output, code=2)
    bad, good = parse(job.stream(code=1))
    assert "the body has over 16384 keys" in bad["error"]["message"] and good["error"] is None


def test_too_many_listed_images(make_job):
    job = make_job([{"prompt": "a", "images": ["a.png"] * count} for count in (MAX_IMAGES + 1, MAX_IMAGES)])
    past, within = (record["error"]["message"] for record in parse(job.stream(code=1)))
    assert "expected a list of at most 65536 file paths" in past and "this model takes no images" in within


def test_a_template_cannot_multiply_a_row_past_the_limit(rote, tmp_path):
    (tmp_path / "a.txt").write_text("a" * (1 << 20))
    template = ["--prompt-template", "{text}" * 4096]
    message = rote.refusal("check", tmp_path / "a.txt", "-m", tmp_path / "absent", *template, code=2)
    assert "the prompt is over 64.0 MiB" in message


def test_a_broken_row_of_many_objects_keeps_its_identity(rote, make_job):
    """A parser that searches the list after each of its objects would take quadratic time."""
    job = make_job(['{"id": 7, "metadata": {"a": "\\"}"}, "list": [' + "{}," * 200_000 + "oops"])
    assert "not valid JSON" in rote.refusal("check", job.input, "-m", job.output, code=2)
    [record] = parse(job.stream(code=1))
    assert (record["id"], record["metadata"]) == (7, {"a": '"}'})


def test_escapes_across_the_pieces_of_a_long_json_row(make_job, tmp_path):
    """The pattern has 9 bytes as JSON, so the 64 KiB pieces that are read end at every place in it."""
    rows = [{"prompt": "a", "metadata": 'a\\"}]\n' * 70_000}, {"prompt": "b"}]
    job = make_job([])
    job.input = tmp_path / "long.json"
    job.input.write_text(json.dumps(rows))
    assert [record.get("metadata") for record in parse(job.stream())] == [rows[0]["metadata"], None]


def test_a_row_with_stray_bytes_resumes(make_job):
    job = make_job([])
    job.input.write_bytes(b'{"id": "\xff", "metadata": {"k\xfe": 1}, "prompt": "a"}\n{"prompt": "caf\xc3\xa9"}\n')
    assert job.counts(code=1) == (1, 0, 1) and job.counts(code=1) == (0, 1, 1)
    assert (job.records()[0]["id"], job.records()[0]["metadata"]) == ("\ufffd", {"k\ufffd": 1})


def test_the_deepest_row_resumes(make_job):
    """Its metadata moves down a level to make room for the other key."""
    job = make_job([f'{{"text": {nested(MAX_DEPTH - 1)}, "metadata": {{"tag": 1}}, "tag": 2}}'])
    flags = ["--prompt-template", "{text}"]
    assert job.counts(*flags) == (1, 0, 0) and job.counts(*flags) == (0, 1, 0)
    text = json.loads(nested(MAX_DEPTH - 1))
    assert job.records()[0]["metadata"] == {"metadata": {"tag": 1}, "text": text, "tag": 2}


def test_the_widest_sheet_runs(make_job, tmp_path):
    cells = {"prompt": "a"} | {name: "" for name in keys(MAX_COLUMNS - 1)}
    job = make_job([])
    job.input = tmp_path / "wide.csv"
    job.write([",".join(cells), ",".join(cells.values())])
    assert list(json.loads(job.stream())["metadata"].items()) == list(cells.items())


@pytest.mark.parametrize("name", ["output", "journal"])
def test_an_earlier_file_without_line_ends(rote, make_job, name):
    job = make_job([{"prompt": "a"}])
    with getattr(job, name).open("w") as file:
        file.truncate(4 << 30)
    message = rote.refusal(*job.arguments(), code=2)
    assert f"line 1 of {getattr(job, name)} is 256.0 MiB or longer; add --overwrite" in message
    assert job.counts("--overwrite") == (1, 0, 0)
