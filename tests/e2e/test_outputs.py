"""Outputs that are streams, links or private files, and names that promise another format."""

import os
import threading

import pytest
from jobs import parse, prompts

CASE = '{"id": "a", "prompt": "Hi", "max_tokens": 2}\n'


@pytest.fixture
def write(rote, make_job, tiny_llama):
    """Runs the command that has this flag, and returns its outcome."""
    job = make_job(prompts(3))

    def write(flag, path, **options):
        if flag == "-o":
            return rote("batch", job.input, *job.flags, "-o", path, **options)
        job.input.write_text(CASE.replace("}", ', "expect": {"not_contains": "zzz"}}') if flag == "--junit" else CASE)
        return rote("check", job.input, "-m", tiny_llama, flag, path, **options)

    return write


MARKS = {"-o": '"request_hash"', "--junit": "<testsuite", "--record": '"recorded"'}
each_flag = pytest.mark.parametrize("flag", MARKS)


@each_flag
@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_stdout_by_name_is_a_stream(write, tmp_path, flag, name):
    assert MARKS[flag] in write(flag, name).stdout
    log = tmp_path / "ci.log"
    log.write_text("earlier\n")
    with log.open("a") as file:
        write(flag, name, stdout=file)
    assert log.read_text().startswith("earlier\n") and MARKS[flag] in log.read_text()


@each_flag
def test_a_named_pipe_is_a_stream(write, tmp_path, flag):
    pipe, read = tmp_path / "pipe.jsonl", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: read.append(pipe.read_text()), daemon=True)
    reader.start()
    write(flag, pipe)
    reader.join()
    assert MARKS[flag] in read[0] and pipe.is_fifo()


@each_flag
def test_a_link_is_followed_even_to_a_new_file(write, tmp_path, flag):
    (tmp_path / "store").mkdir()
    link = tmp_path / "link.jsonl"
    link.symlink_to("store/new.jsonl")
    write(flag, link)
    assert link.is_symlink() and MARKS[flag] in (tmp_path / "store/new.jsonl").read_text()


@each_flag
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_the_mode_is_kept(write, tmp_path, flag, mode):
    path = tmp_path / "private.jsonl"
    path.touch()
    path.chmod(mode)
    write(flag, path)
    assert path.stat().st_mode & 0o777 == mode and MARKS[flag] in path.read_text()


def test_a_private_output_has_a_private_journal(make_job):
    job = make_job([])
    job.output.touch(0o600)
    job.leave_journal(prompts(1))
    assert job.journal.stat().st_mode & 0o777 == 0o600


def test_stdout_may_not_be_the_input(rote, make_job):
    job = make_job(prompts(2))
    with job.input.open("a") as file:
        assert "is the input" in rote.error("batch", job.input, *job.flags, code=2, stdout=file)
    assert parse(job.input.read_text()) == prompts(2)


@pytest.mark.parametrize("name", ["out.json", "OUT.XLSX", "out.parquet", "out.jsonl.gz"])
def test_another_format_is_refused_before_the_model_loads(rote, make_job, tmp_path, name):
    job = make_job(prompts(1))
    message = rote.error("batch", job.input, "-o", tmp_path / name, "-m", tmp_path / "absent", code=2)
    assert "results are JSON Lines" in message and list(tmp_path.iterdir()) == [job.input]
