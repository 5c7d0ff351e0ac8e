"""What users stored with a release opens in this one. stored_files.py made the files."""

import shutil

import pytest
from jobs import lines, parse
from stored_files import DATA, FLAGS, MODEL, OTHER_JOBS, rows

RECORDS, JOURNALLED_RECORDS = 12, 10
WARNING = "only in part"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(DATA / "stored/0.1.0", tmp_path / "stored", copy_function=shutil.copyfile)


@pytest.fixture
def settled(folder):
    """Without the last row and its record. Its choice was made token by token, so it does not match."""
    for name in ("rows.jsonl", "finished.jsonl"):
        *others, choice = (folder / name).read_text().splitlines(keepends=True)
        assert parse(choice)[0]["id"] == "choice"
        (folder / name).write_text("".join(others))


@pytest.fixture
def resume(rote, folder):
    def resume(output, *flags, source="rows.jsonl", model=MODEL, **options):
        return rote("batch", source, "-o", output, "-m", model, *FLAGS, "--stats", *flags, cwd=folder, **options)

    return resume


def counts(outcome):
    return tuple(int(outcome.stats()[f"{kind}_records"]) for kind in ("generated", "kept"))


def answers(path):
    """The records, less their hashes, the ids that are made from those, and their tokens' texts."""
    records = [record for record in parse(path.read_text()) if "rote_journal" not in record]
    for record in records:
        del record["request_hash"]
        for entry in record.get("logprobs", []):
            for token in (entry, *entry["top"]):
                token.pop("token", None)
        if "custom_id" in record:
            del record["id"], record["response"]["request_id"], record["response"]["body"]["id"]
    return records


def hashes(text):
    return [record["request_hash"] for record in parse(text)]


@pytest.mark.parametrize("source", ["rows.jsonl", "-"])
@pytest.mark.usefixtures("settled")
def test_finished_results_are_kept_and_get_todays_hashes(rote, resume, folder, source):
    output = folder / "finished.jsonl"
    before = answers(output)
    outcome = resume(output, source=source, input=lines(rows()[:-1]))
    assert counts(outcome) == (0, RECORDS - 1) and outcome.stderr.count(WARNING) == 1
    assert answers(output) == before
    assert all(
        "token" in token for entry in parse(output.read_text())[0]["logprobs"] for token in (entry, *entry["top"])
    )
    assert hashes(output.read_text()) == hashes(rote("batch", folder / "rows.jsonl", "-m", MODEL, *FLAGS).stdout)
    again = resume(output)
    assert counts(again) == (0, RECORDS - 1) and WARNING not in again.stderr


def test_only_a_choice_that_was_made_token_by_token_runs_again(resume, folder):
    *_, choice = (folder / "finished.jsonl").read_text().splitlines(keepends=True)
    assert 'would drop 1 of the finished records, such as id "choice"' in resume("finished.jsonl", code=2).stderr
    assert counts(resume("finished.jsonl", "--overwrite")) == (1, RECORDS - 1)
    assert (folder / "finished.jsonl.dropped").read_text() == choice


def test_an_interrupted_job_goes_on(resume, folder):
    journalled = answers(folder / "interrupted.jsonl.partial")
    outcome = resume("interrupted.jsonl")
    assert counts(outcome) == (RECORDS - JOURNALLED_RECORDS, JOURNALLED_RECORDS) and WARNING in outcome.stderr
    assert all(record in answers(folder / "interrupted.jsonl") for record in journalled)


@pytest.mark.usefixtures("settled")
def test_a_migration_may_be_interrupted(resume, folder):
    """With the later rows missing, it ends before OUT is replaced, and leaves a journal of migrated records."""
    resume("finished.jsonl", source="-", input=lines(rows()[:4]), code=2)
    assert (folder / "finished.jsonl.partial").exists()
    assert counts(resume("finished.jsonl")) == (0, RECORDS - 1)
    assert not (folder / "finished.jsonl.dropped").exists()


def test_other_settings_or_weights_do_not_match(resume, folder, tmp_path):
    before = (folder / "finished.jsonl").read_bytes()
    assert "would drop" in resume("finished.jsonl", "--seed", 4, code=2).stderr
    other = shutil.copytree(MODEL, tmp_path / "other", copy_function=shutil.copyfile)
    (other / "model.safetensors").write_bytes((MODEL / "model.safetensors").read_bytes()[:-2] + bytes(2))
    assert f"would drop {RECORDS} " in resume("finished.jsonl", model=other, code=2).stderr
    assert (folder / "finished.jsonl").read_bytes() == before


@pytest.mark.parametrize("name", OTHER_JOBS)
def test_only_wrong_records_run_again(resume, folder, tmp_path, name):
    make_model, job_rows = OTHER_JOBS[name]
    wrong = [row_id for row in job_rows if (row_id := row.get("custom_id") or row["id"]).startswith("wrong")]
    (folder / "in.jsonl").write_text(lines(job_rows))
    job = {"source": "in.jsonl", "model": make_model(tmp_path)}
    if wrong:
        assert f"would drop {len(wrong)} " in resume(f"{name}.jsonl", **job, code=2).stderr
    assert counts(resume(f"{name}.jsonl", "--overwrite", **job)) == (len(wrong), len(job_rows) - len(wrong))
    dropped = parse((folder / f"{name}.jsonl.dropped").read_text()) if wrong else []
    assert [record.get("custom_id") or record["id"] for record in dropped] == wrong


def test_a_recorded_suite_passes(rote, folder):
    """Sampled tokens were promised only for the device that recorded them."""
    cases = parse((folder / "suite.jsonl").read_text())
    if rote.device != "cpu":
        cases = [case for case in cases if not case.get("temperature")]
        (folder / "suite.jsonl").write_text(lines(cases))
    assert f"{len(cases)} passed, 0 failed" in rote("check", folder / "suite.jsonl", "-m", MODEL).stdout
