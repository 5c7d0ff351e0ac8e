"""Request files as people save them give the clean file's records, or a message that names the cause."""

import csv
import io
import json
import re

import pytest

PROMPTS = ['Café, “crème”; 5 € or "more"?', "Two\n\nlines\tand a tab", "plain"]
ROWS = [{"id": f"r{number}", "prompt": prompt} for number, prompt in enumerate(PROMPTS)]
JSON_LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def sheet(header=("id", "prompt"), **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows([header, *(row.values() for row in ROWS)])
    return text.getvalue()


@pytest.fixture
def batch(rote, tiny_llama, tmp_path):
    def batch(name, content, *flags, code=0):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        if code == 2:
            return rote.error("batch", path, "-m", tmp_path / "absent", *flags, code=2)
        outcome = rote("batch", path, "-m", tiny_llama, "-n", 1, *flags, code=code)
        return [json.loads(line) for line in outcome.stdout.split("\n")[:-1]]

    return batch


def requests(records):
    return [(record["id"], record["request_hash"]) for record in records]


FILES = {
    "clean.jsonl": JSON_LINES,
    "array.json": json.dumps(ROWS, indent=2, ensure_ascii=False) + "\n",
    "clean.csv": sheet(),
    "clean.tsv": sheet(delimiter="\t"),
}
SAVINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16-le": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank-lines": lambda text: f"\n \n{text}\n\n",
    "no-last-newline": lambda text: text[:-1],
}
VARIANTS = {f"{how}-{name}": save(text) for how, save in SAVINGS.items() for name, text in FILES.items()} | {
    "cr-with-lf-in-cells.csv": sheet().replace("\n", "\r").replace("Two\r\r", "Two\n\n"),
    "spaces.csv": re.sub(r"(?m)^(id|r\d),", r"\1, ", sheet()),
    "one-line.json": json.dumps(ROWS),
    "lines.json": JSON_LINES,
    "utf-32.csv": sheet().encode("utf-32"),
    "semicolons.csv": sheet(delimiter=";"),
    "tabs.csv": sheet(delimiter="\t"),
    "declared.csv": "sep=:\n" + sheet(delimiter=":"),
    "quoted.CSV": sheet(quoting=csv.QUOTE_ALL),
    "header.csv": sheet([" ID", "Prompt "]),
    "title.csv": '"Questions; March";\n;\n' + sheet(delimiter=";") + ";\n",
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_gives_the_clean_result(batch, name):
    assert requests(batch(name, VARIANTS[name])) == requests(batch("clean.jsonl", JSON_LINES))


def test_characters_and_line_ends_across_read_boundaries(batch):
    rows = [{"prompt": "a", "metadata": "😀" * 9 + "é" * (number % 7)} for number in range(3000)]
    text = "\ufeff" + "".join(json.dumps(row, ensure_ascii=False) + "\r\n" for row in rows)
    records = batch("long.jsonl", text.encode("utf-16-le"), "--raw")
    assert [record["metadata"] for record in records] == [row["metadata"] for row in rows]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("windows-1252", " ".join(bytes(range(128, 256)).decode("cp1252", "ignore"))),
        ("windows-1250", "Zażółć gęślą jaźń"),
        ("windows-1254", "Yağız şoföre güvendi"),
        ("windows-1251", "Привет"),
        ("CP932", "表ソ日本語" * 30_000),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_a_character_set_is_named_and_never_guessed(batch, encoding, text):
    content = f"prompt,note\na,plain\na,{text}\n"
    message = batch("a.csv", content.encode(encoding), code=2)
    assert "line 3" in message and "--encoding windows-1252" in message
    for saved in (content.encode(encoding), content.encode("utf-8-sig"), content.encode("utf-16")):
        assert batch("a.csv", saved, "--encoding", encoding)[1]["metadata"]["note"] == text


def test_run_takes_a_character_set_for_stdin(rote, tiny_llama):
    run, text = ["run", "-m", tiny_llama, "--json", "-n", 1], "Zażółć"
    assert "--encoding" in rote.error(*run, input=text.encode("cp1250"), code=2)
    assert rote(*run, "--encoding", "cp1250", input=text.encode("cp1250")).stdout == rote(*run, text).stdout


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ('id\tprompt\n1\ta\n2\t"Open\n3\tc\n4\td\n5\tA screen of 27"\n', "lines 3 to 6"),
        ('prompt\tsize\n"Open\t1\nA screen of 27"\t2\n', "lines 2 to 3"),
        ('prompt\n"Open\nb\nA screen of 27"\n', "lines 2 to 4"),
    ],
)
def test_quotes_do_not_join_the_rows_of_an_unquoted_tsv(batch, content, lines):
    assert lines in batch("a.tsv", content, code=2)


def test_a_row_that_equals_the_header_is_not_dropped_in_silence(rote, batch, tiny_llama, tmp_path):
    assert len(batch("a.csv", "prompt\na\nprompt\n")) == 2
    assert len(batch("a.csv", "id,prompt\n1,a\nid,prompt\n2,b\n")) == 2
    assert "line 3" in rote("batch", tmp_path / "a.csv", "-m", tiny_llama, "-n", 1).stderr


@pytest.mark.parametrize(
    "name, content, flags",
    [
        ("lines.txt", "\n{Say} a, b\r\n\n", []),
        ("lines.txt", "a, b", ["--prompt-template", "{{Say}} {text}"]),
        ("lone-column.csv", "prompt\n{Say} a, b\n", []),
        ("sheet.csv", 'Question,seed\n"{Say} a, b",7\n', ["--column", "question"]),
        ("sheet.csv", "x,y\na,b\n", ["--prompt-template", "{{Say}} {x}, {y}"]),
        ("keys.jsonl", '{"message": "a", "suffix": "b"}', ["--prompt-template", "{{Say}} {message}, {suffix}"]),
        ("keys.json", '[{"q": "{Say} a, b"}]', ["--column", "q"]),
    ],
)
def test_ways_to_give_a_prompt(batch, name, content, flags):
    assert requests(batch(name, content, *flags)) == requests(batch("clean.jsonl", '{"prompt": "{Say} a, b"}'))


@pytest.mark.parametrize("name, content", [("a.jsonl", ""), ("a.json", "[]"), ("a.csv", "prompt\n")])
def test_file_without_rows_is_reported(rote, tiny_llama, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert "has no rows" in rote("batch", tmp_path / name, "-m", tiny_llama).stderr


def test_every_column_is_metadata(batch):
    [record] = batch("sheet.csv", ",prompt,tag,tag,\n0,a,b,c,\n")
    assert record["metadata"] == {"column 1": "0", "prompt": "a", "tag": "b", "tag, column 4": "c"}
    [record] = batch("sheet.csv", "prompt,column 3,\na,b,c\n")
    assert record["metadata"] == {"prompt": "a", "column 3": "b", "column 3, column 3": "c"}


@pytest.mark.parametrize(
    "name, bad_row, cause",
    [
        ("rows.csv", b"bad,one, two", "the row has 3"),
        ("rows.csv", b"bad", "the row has 1"),
        ("rows.csv", b"bad,", "empty"),
        ("rows.csv", b'bad,"one" two', "closing quote"),
        ("rows.jsonl", b'{"id": "bad", "prompt": "cut', "not valid JSON"),
        ("rows.jsonl", b'{"id": "bad" "prompt": "a"}', "not valid JSON"),
        ("rows.jsonl", b'{"id": "bad", "prompt": "say "id": "this""}', "not valid JSON"),
        ("rows.jsonl", b'{"id": "bad", "prompt": "caf\xe9"}', "not UTF-8"),
        ("rows.json", b'{"id": "bad", "prompt": NaN},', "prompt is NaN"),
    ],
)
def test_bad_row_costs_only_itself(batch, name, bad_row, cause):
    before, after = {
        "rows.csv": ('id,prompt\na,"é\n"\n', "\nb,b"),
        "rows.jsonl": ('\n{"id": "a", "prompt": "é"}\n\n', '\n{"id": "b", "prompt": "b"}'),
        "rows.json": ('[\n{"id": "a",\n"prompt": "]}"},\n', '\n{"id": "b", "prompt": "b"}]'),
    }[name]
    records = batch(name, before.encode() + bad_row + after.encode(), code=1)
    assert [(record["id"], record.get("line")) for record in records] == [("a", None), ("bad", 4), ("b", None)]
    assert cause in records[1]["error"]["message"]


@pytest.mark.parametrize(
    "name, content, flags, cause",
    [
        ("a.csv", 'id,prompt\n1,a\n2,"open\n3,c\n', [], "unclosed quote on line 3"),
        ("a.csv", 'id,prompt\n1,"open\n2,"b"\n', [], "unclosed quote on line 2"),
        ("a.csv", "id,question\n1,a\n", [], 'column "prompt"'),
        ("a.csv", "prompt,prompt\na,b\n", [], "two columns"),
        ("a.csv", "prompt\nПривет\n".encode("cp1251"), [], "not UTF-8 on line 2"),
        ("a.csv", "prompt\né\n".encode() + b"caf\xe9\n", [], "not UTF-8 on line 3"),
        ("a.txt", b"a\n\x81\n", ["--encoding", "windows-1252"], "not valid windows-1252 on line 2"),
        ("a.txt", "a", ["--encoding", "ansi"], "iconv -l"),
        ("a.csv", "prompt\na\n".encode("utf-16-le"), [], "no byte-order mark"),
        ("a.csv", b"PK\3\4\x14\0", [], "workbook"),
        ("a.txt", "\ufeffa\nb".encode("utf-16-le")[:-1], [], "not valid UTF-16"),
        ("a.json", '[{"prompt": "a"},\n{"prompt": "b"', [], "ends inside what starts on line 2"),
        ("a.json", '[{"prompt": "a},\n{"prompt": "b"}]', [], "line 1: A string is not closed"),
        ("a.json", '[{"prompt": "a"},\n{"prompt": b}]', [], "line 2: Invalid value"),
        ("a.jsonl", json.dumps(ROWS, indent=1), [], "JSON array"),
        ("a.doc", "a", [], "cannot tell the format"),
        ("a.txt", "a", ["--column", "q"], "plain text"),
        ("a.txt", "a", ["--prompt-template", "{text"], "stray {"),
        ("a.txt", "a", ["--prompt-template", "Hello"], "would be the same"),
    ],
)
def test_doubtful_file_is_refused_before_the_model_loads(batch, name, content, flags, cause):
    assert cause in batch(name, content, *flags, code=2)
