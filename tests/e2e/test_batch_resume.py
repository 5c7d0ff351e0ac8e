"""`rote batch -o`: the journal, and what running a command again does."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time

import pytest
from jobs import lines, parse, prompts, wait_until


def test_twenty_kills_lose_and_repeat_nothing(rote, make_job):
    """Rows go in through stdin, which stays open, so that no kill comes too late."""
    rows = prompts(420, logprobs=1)
    job = make_job(rows, "--max-batch", 4)
    generator = random.Random(0)
    saved = []
    for kill in range(1, 21):
        with rote.start("batch", "-", "-o", job.output, *job.flags, stdin=subprocess.PIPE) as process:
            process.stdin.write(lines(rows[: 20 * kill]).encode())
            process.stdin.flush()
            goal = 20 * (kill - 1) + generator.randint(2, 12)
            wait_until(lambda goal=goal: len(job.journalled()) >= goal)
            time.sleep(generator.random() * 0.002)
            process.kill()
        assert job.journalled()[: len(saved)] == saved and not job.output.exists()
        os.truncate(job.journal, job.journal.stat().st_size - generator.randint(1, 200))
        saved = job.journalled()
        assert len({json.loads(line)["id"] for line in saved}) == len(saved)
    assert job.counts() == (len(rows) - len(saved), len(saved), 0)
    assert job.text() == job.stream() and not job.journal.exists()


@pytest.mark.parametrize(("signum", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_after_40_of_100_rows(rote, make_job, signum, code):
    rows = prompts(100)
    job = make_job(rows)
    with job.start_on_stdin(rows[:40]) as process:
        process.send_signal(signum)
        assert process.wait(60) == code
    header = json.loads(job.journal.read_bytes().split(b"\n")[0])
    assert (header["rote_journal"], header["seed"]) == (1, 0) and header["device"].startswith(rote.device)
    assert job.counts() == (60, 40, 0) and job.text() == job.stream()


def test_only_corrected_rows_run_again(make_job):
    rows = prompts(10)
    job = make_job([*rows[:3], rows[3] | {"top_p": 7}, *rows[4:8], "{", rows[9]])
    assert job.counts(code=1) == (8, 0, 2)
    assert job.counts(code=1) == (0, 8, 2)
    job.write(rows)
    stats = job.run().stats()
    assert (stats["generated_records"], stats["kept_records"]) == ("2", "8") and int(stats["generated_tokens"]) <= 12
    assert job.text() == job.stream()


def test_kept_records_follow_their_rows_order_and_metadata(make_job):
    rows = prompts(4, logprobs=2, metadata={"pass": 1})
    job = make_job([*rows, {"id": 9, "prompt": "Hi"}])
    job.run()
    rows[0]["metadata"] = {"pass": 2.0}
    del rows[1]["metadata"]
    rows[2]["n"] = 1
    job.write(["", {"id": "9", "prompt": "Hi"}, "{", *rows[::-1]])
    assert job.counts("--max-batch", 1, code=1) == (0, 5, 1)
    assert job.text() == job.stream(code=1)


def test_dropping_a_record_needs_overwrite(rote, make_job):
    rows = prompts(3)
    job = make_job(rows)
    job.run()
    job.output.chmod(0o600)
    before = job.text()
    assert "drop 3 " in rote.error(*job.arguments("--seed", 1), code=2)
    job.write([rows[0], rows[1] | {"prompt": "Changed"}, rows[2]])
    message = rote.error(*job.arguments(), code=2)
    assert '"r1"' in message and "--overwrite" in message
    assert job.text() == before and not job.journal.exists()
    assert job.counts("--overwrite") == (1, 2, 0) and job.text() == job.stream()
    assert job.output.stat().st_mode & 0o777 == 0o600


def test_stdin_that_lacks_a_finished_row_leaves_the_output(rote, make_job):
    rows = prompts(3)
    job = make_job(rows[:2])
    job.run()
    before = job.text()
    assert "--overwrite" in rote("batch", "-", "-o", job.output, *job.flags, input=lines(rows[1:]), code=2).stderr
    assert job.text() == before
    job.write(rows)
    assert job.counts() == (0, 3, 0)


@pytest.mark.parametrize(
    ("name", "content"),
    [("output", "notes"), ("output", lines(prompts(1))), ("journal", "notes"), ("journal", '{"rote_journal":2}\n')],
)
def test_other_files_are_not_replaced_unasked(rote, make_job, name, content):
    job = make_job(prompts(1))
    getattr(job, name).write_text(content)
    assert "--overwrite" in rote.error(*job.arguments(), code=2)
    assert getattr(job, name).read_text() == content
    assert job.counts("--overwrite") == (1, 0, 0) and job.text() == job.stream()


def test_damaged_journals_cost_only_the_damaged_rows(rote, make_job):
    rows = prompts(4)
    job = make_job(rows)
    job.journal.write_text('{"rote_jour')
    job.leave_journal(rows)
    header, *records = job.journal.read_bytes().splitlines(keepends=True)
    job.journal.write_bytes(b"".join([header, records[0], b"\0" * 50 + records[1][50:], *records[2:]]))
    assert job.counts() == (1, 3, 0) and job.text() == job.stream()


@pytest.mark.parametrize(
    "change", [{"seed": 2**53}, {"seed": -1}, {"seed": 1e300}, {"build": "\x1b[2J"}, {"device": 7}]
)
def test_a_journal_with_a_bad_header_is_not_trusted(rote, make_job, change):
    rows = prompts(2)
    job = make_job(rows)
    job.leave_journal(rows[:1])
    header, record = parse(job.journal.read_text())
    job.journal.write_text(lines([header | change, record]))
    assert "not a journal header" in rote.error(*job.arguments(), code=2)
    assert job.counts("--overwrite") == (2, 0, 0) and job.text() == job.stream()


@pytest.mark.parametrize(
    "damage",
    ["{record}\n", "{header}\n {record}", '{header}\n{{"id":"r0","token_ids":null,"request_hash":"{hash}"}}\n'],
    ids=["no-header", "no-line-end", "no-tokens"],
)
def test_a_doubtful_record_runs_again(rote, make_job, damage):
    job = make_job(prompts(1))
    job.leave_journal(prompts(1))
    header, record = job.journal.read_text().splitlines()
    job.journal.write_text(damage.format(header=header, record=record, hash=json.loads(record)["request_hash"]))
    assert job.counts("--overwrite") == (1, 0, 0) and job.text() == job.stream()


def test_a_link_in_the_journals_place_is_not_followed(rote, make_job, tmp_path):
    job = make_job(prompts(1))
    (tmp_path / "notes").write_text("notes")
    job.journal.symlink_to(tmp_path / "notes")
    assert "not a regular file" in rote.error(*job.arguments("--overwrite"), code=2)
    assert (tmp_path / "notes").read_text() == "notes"


def test_the_input_is_never_written_over(rote, make_job, tmp_path):
    job = make_job(prompts(2))
    before = job.input.read_text()
    (tmp_path / "symbolic").symlink_to(job.input)
    (tmp_path / "hard").hardlink_to(job.input)
    (tmp_path / "other.partial").hardlink_to(job.input)
    for name in ("in.jsonl", "symbolic", "hard", "other"):
        assert "is the input" in rote.error("batch", job.input, "-o", tmp_path / name, "--overwrite", code=2)
    with job.input.open() as stdin:
        assert "is the input" in rote.error("batch", "-", "-o", job.input, "--overwrite", stdin=stdin, code=2)
    with job.input.open("a") as stdout:
        assert "is the input" in rote.error("batch", job.input, stdout=stdout, code=2)
    assert job.input.read_text() == before


def test_outputs_that_cannot_be_written(rote, make_job, tmp_path):
    job = make_job(prompts(1))
    assert "not a regular file" in rote.error("batch", job.input, "-o", tmp_path, code=2)
    assert "missing/out" in rote.error("batch", job.input, "-o", tmp_path / "missing/out", code=3)


def test_a_second_job_is_kept_off_the_output(rote, make_job):
    rows = prompts(2)
    job = make_job(rows)
    with job.start_on_stdin(rows[:1]) as process:
        assert "another job" in rote.error(*job.arguments("--overwrite"), code=2)
        process.kill()
    assert job.counts() == (1, 1, 0)


def test_a_drawn_seed_survives_a_kill(rote, make_job):
    rows = prompts(4)
    job = make_job(rows)
    job.leave_journal(rows[:2], "--seed", "random")
    seed = parse(job.journal.read_text())[0]["seed"]
    assert seed != 0 and job.counts("--seed", "random") == (2, 2, 0)
    assert job.text() == job.stream("--seed", seed)


@pytest.mark.parametrize("key", ["build", "device"])
def test_another_build_or_device_continues_with_a_warning(rote, make_job, key):
    rows = prompts(2)
    job = make_job(rows)
    job.leave_journal(rows[:1])
    header, record = job.journal.read_text().split("\n")[:2]
    job.journal.write_text(lines([json.loads(header) | {key: "elsewhere"}, record]))
    outcome = job.run()
    assert "elsewhere" in outcome.stderr and outcome.stats()["kept_records"] == "1"


def limit_files_to(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_a_write_that_fails_gives_exit_code_3_and_resumes(make_job):
    job = make_job(prompts(100))
    outcome = job.run(preexec_fn=limit_files_to(8000), code=3)
    assert f"cannot write to {job.journal}: File too large" in outcome.stderr and not job.output.exists()
    saved = len(job.journalled())
    assert saved > 10 and job.counts() == (100 - saved, saved, 0)
    before = job.text()
    assert before == job.stream()

    # Now the journal has room, but the new output has not.
    job.write(prompts(101))
    job.run(preexec_fn=limit_files_to(8000), code=3)
    assert job.text() == before and not list(job.output.parent.glob("*.tmp"))
    assert job.counts() == (0, 101, 0) and job.text() == job.stream()


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=32k", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode != 0:
        pytest.skip("a tmpfs cannot be mounted here")
    yield folder
    subprocess.run(["umount", folder], check=True)


def test_a_full_disk_gives_exit_code_3_and_resumes(make_job, small_disk):
    job = make_job(prompts(40))
    job.output, job.journal = small_disk / "out.jsonl", small_disk / "out.jsonl.partial"
    (small_disk / "ballast").write_bytes(b"x" * (28 << 10))
    assert "No space left on device" in job.run(code=3).stderr
    saved = len(job.journalled())
    (small_disk / "ballast").unlink()
    assert saved > 5 and job.counts() == (40 - saved, saved, 0) and job.text() == job.stream()


def test_overwrite_keeps_lines_that_are_no_records(make_job):
    job = make_job(prompts(2))
    job.output.write_text('My notes\n{"id": 7}\n')
    job.run("--overwrite")
    assert job.dropped.read_text() == 'My notes\n{"id": 7}\n' and len(parse(job.output.read_text())) == 2
