"""`batch -o OUT.csv`, read back by pandas, and the flags for trying a job out."""

import csv
import gzip
import json
import os

import pytest
from checkpoints import END, make_reciting_model
from jobs import prompts, wait_until


@pytest.fixture
def pandas():
    return pytest.importorskip("pandas")


def cells(path, delimiter=","):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


@pytest.mark.parametrize(("extension", "separator"), [("csv", ","), ("tsv", "\t")])
def test_a_labelled_sheet_comes_back_whole_even_if_killed(rote, tiny_llama, pandas, tmp_path, extension, separator):
    texts = ['say "hi", twice', "two\nlines", "café; 日本", "a\tb", " padded "]
    rows = range(200)
    frame = pandas.DataFrame(
        {
            "text": [f"{texts[i % 5]} {i}" + " la" * 60 for i in rows],
            "change": [i / 4 - 20 for i in rows],
            "note": [None if i % 3 else "x" for i in rows],
            "answer": [*rows],
        }
    )
    frame.to_csv(tmp_path / "in.csv", index=False)
    command = ["batch", tmp_path / "in.csv", "-m", tiny_llama, "--column", "text", "--choice", "Yes", "--choice", "No"]
    whole, cut = tmp_path / f"whole.{extension}", tmp_path / f"cut.{extension}"
    rote(*command, "-o", whole)
    result = pandas.read_csv(whole, sep=separator)
    pandas.testing.assert_frame_equal(result[frame.columns], frame)
    assert [*result.columns[4:]] == ["rote_answer", "finish_reason", "error", "p(Yes)", "p(No)"]
    assert ((result["p(Yes)"] + result["p(No)"] - 1).abs() < 1e-5).all()
    assert ((result["p(Yes)"] > 0.5) == (result["rote_answer"] == "Yes")).all()

    journal = tmp_path / f"{cut.name}.jsonl.partial"
    with rote.start(*command, "-o", cut, "--max-batch", 1, "--prefill-chunk", 1) as process:
        wait_until(lambda: journal.exists() and journal.read_bytes().count(b"\n") > 5)
        process.kill()
    assert not cut.exists()
    assert 5 <= int(rote(*command, "-o", cut, "--stats").stats()["kept_records"]) < 200
    assert cut.read_bytes() == whole.read_bytes()


def test_no_cell_runs_as_a_formula(rote, model_copy, tmp_path):
    make_reciting_model(model_copy, "=1+1", END)
    given = ["=A1", "+1", "-a", "@x", "-1+1", "-3", "-2.5e3", "a=b"]
    (tmp_path / "in.csv").write_text("prompt,=head\n" + "".join(f"Hi,{cell}\n" for cell in given))
    rote("batch", tmp_path / "in.csv", "-m", model_copy, "-o", tmp_path / "out.csv")
    rows = cells(tmp_path / "out.csv")
    assert [row["'=head"] for row in rows] == ["'" + cell for cell in given[:5]] + given[5:]
    assert {row["answer"] for row in rows} == {"'=1+1"}


def test_a_schemas_fields_are_columns_and_a_failed_row_is_repaired(rote, tiny_llama, tmp_path):
    fields = {"n": {"const": -7}, "tags": {"const": ["a"]}}
    schema, source, sheet = tmp_path / "schema.json", tmp_path / "in.csv", tmp_path / "out.csv"
    schema.write_text(json.dumps({"type": "object", "properties": fields, "required": [*fields]}))
    command = ["batch", source, "-m", tiny_llama, "--schema", schema, "-o", sheet, "--stats"]
    source.write_text("id,prompt\na,Hi\nb,\n")
    rote(*command, code=1)
    good, bad = cells(sheet)
    assert (good["n"], good["tags"], good["error"]) == ("-7", '["a"]', "")
    assert bad["answer"] == "" and bad["error"].startswith("invalid_request: ")
    source.write_text("id,prompt\na,Hi\nb,Ho\n")
    assert rote(*command).stats()["kept_records"] == "1"
    assert [row["n"] for row in cells(sheet)] == ["-7", "-7"]


def test_a_sheet_with_the_users_own_work_is_not_replaced(rote, tiny_llama, tmp_path):
    source, sheet = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text("prompt\nHi\n")
    command = ["batch", source, "-m", tiny_llama, "-n", 2, "-o"]
    assert "is the input" in rote.error(*command, source, "--overwrite", code=2)
    sheet.write_text("mine")
    assert "--overwrite" in rote.error(*command, sheet, code=2)
    rote(*command, sheet, "--overwrite")
    sheet.write_text("edited")
    os.utime(sheet, (0, 0))  # Copies of a folder have any times.
    assert "saved since" in rote.error(*command, sheet, code=2)
    assert sheet.read_text() == "edited"


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("a.xlsx", b"PK\3\4rest", "read_excel"),
        ("a.csv", b"PK\3\4rest", "read_excel"),
        ("a.parquet", b"PAR1\x15rest", "read_parquet"),
        ("a.jsonl.gz", gzip.compress(b"{}", mtime=0), "gzip -dk"),
    ],
)
def test_other_files_are_refused_with_a_way_to_convert_them(rote, tiny_llama, tmp_path, name, content, advice):
    (tmp_path / name).write_bytes(content)
    assert advice in rote.error("batch", tmp_path / name, "-m", tiny_llama, code=2)


def test_the_whole_job_keeps_the_records_of_a_limit(make_job):
    job = make_job(prompts(5))
    assert job.counts("--limit", 2) == (2, 0, 0) and len(job.records()) == 2
    assert job.counts() == (3, 2, 0) and job.text() == job.stream()
    job.run("--limit", 2, code=2)
    assert job.text() == job.stream()


def test_raising_the_length_reruns_only_what_it_cut_short(make_job, model_copy):
    make_reciting_model(model_copy, *"abcdefghij", END)
    job = make_job(prompts(4)[:2] + prompts(4, stop="c")[2:], "--temperature", 0, model=model_copy)
    job.run()
    assert job.counts("-n", 20) == (2, 2, 0) and job.text() == job.stream("-n", 20)
    job.run("-n", 4, code=2)


def test_a_dry_run_counts_and_writes_nothing(make_job):
    job = make_job([*prompts(2), {"prompt": "Hi", "top_p": 7}])
    report = job.rote(*job.arguments("--dry-run"), code=1).stdout
    assert not job.output.exists() and not job.journal.exists()
    job.run(code=1)
    tokens = sum(record["usage"]["prompt_tokens"] for record in job.records()[:2])
    assert report.startswith(f"rows: 3\nprompt_tokens: {tokens}\n")
    assert "failing_rows: 1\nline 3: " in report and "user\nSay 0." in report


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_template_and_a_system_message_come_from_files(make_job, tmp_path, encoding):
    job = make_job([{"text": "one"}])
    (tmp_path / "template").write_bytes("Café:\r\n{text}\r\n".encode(encoding))
    (tmp_path / "system").write_bytes("Be brief.\r\n".encode(encoding))
    from_files = job.stream("--prompt-template-file", tmp_path / "template", "--system-file", tmp_path / "system")
    assert from_files == job.stream("--prompt-template", "Café:\n{text}", "--system", "Be brief.")
