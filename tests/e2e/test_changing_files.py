"""A job never mixes answers from different files, and loses no finished record."""

import os
import signal
import struct

import pytest
from checkpoints import update_json, write_weights
from gguf_files import convert
from jobs import TIMEOUT_SECONDS, lines, parse, prompts, wait_until

CHANGED = "changed while rote was using it"


def flip_bit(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


def tensors_start(weights):
    return 8 + struct.unpack("<Q", weights.read_bytes()[:8])[0]


@pytest.mark.parametrize("kind", ["safetensors", "gguf"])
def test_any_bit_of_the_weights_changes_the_hash(rote, model_copy, tmp_path, kind):
    weights = (
        model_copy / "model.safetensors" if kind == "safetensors" else convert(model_copy).write(tmp_path / "m.gguf")
    )
    model = model_copy if kind == "safetensors" else weights
    size = weights.stat().st_size
    hashes = set()
    for offset in range(size // 8 * 4, size, size // 80 * 4):
        flip_bit(weights, offset)
        hashes.add(rote("run", "-m", model, "--json", "-n", 1, "Hi").json()["request_hash"])
    assert len(hashes) == len(range(size // 8 * 4, size, size // 80 * 4))


def test_a_changed_embedding_row_is_another_model(make_job, model_copy):
    job = make_job(prompts(2), model=model_copy)
    job.run()
    flip_bit(model_copy / "model.safetensors", tensors_start(model_copy / "model.safetensors") + 80 * 128)
    assert "would drop 2 " in job.run(code=2).stderr


def test_the_template_for_tools_is_part_of_the_model(make_job, model_copy):
    job = make_job(prompts(1), model=model_copy)
    (model_copy / "chat_template.jinja").write_text("{{ messages[0].content }}")
    job.run()
    (model_copy / "additional_chat_templates").mkdir()
    (model_copy / "additional_chat_templates/tool_use.jinja").write_text("{{ tools }}{{ messages[0].content }}")
    assert "would drop 1 " in job.run(code=2).stderr


def test_the_hash_does_not_depend_on_threads(rote, model_copy):
    """Weights are hashed in pieces of 4 MiB."""
    update_json(model_copy / "config.json", vocab_size=100_000)
    write_weights(model_copy, {})
    run = ["run", "-m", model_copy, "--json", "-n", 1, "Hi"]
    first, second = (rote(*run, "--threads", threads).json()["request_hash"] for threads in (1, 3))
    flip_bit(model_copy / "model.safetensors", 9 << 20)
    assert first == second != rote(*run).json()["request_hash"]


def save_shorter(path, rows):
    path.write_text(lines(rows[:10]))


def save_other_prompts(path, rows):
    path.write_text(lines(rows).replace("Say", "Ask"))


def save_through_a_new_file(path, rows):
    save_other_prompts(path.with_name("new"), rows)
    path.with_name("new").replace(path)


@pytest.mark.parametrize("save", [save_shorter, save_other_prompts, save_through_a_new_file])
def test_an_input_that_is_saved_again_stops_the_job(rote, make_job, save):
    rows = prompts(6000)
    job = make_job(rows, "-n", 2, "--max-batch", 2)
    with rote.start(*job.arguments()) as process:
        wait_until(job.journalled)
        process.send_signal(signal.SIGSTOP)
        assert not job.output.exists()
        save(job.input, rows)
        process.send_signal(signal.SIGCONT)
        stderr = process.communicate(timeout=TIMEOUT_SECONDS)[1].decode()
    assert process.returncode == 3 and f"{job.input} {CHANGED}" in stderr and not job.output.exists()
    job.write(rows)
    assert job.counts("--max-batch", 64)[2] == 0 and job.text() == job.stream("--max-batch", 64)


@pytest.mark.parametrize("edit", [lambda text: "\n" + text, str.swapcase, lambda text: text[:100]])
def test_an_output_that_is_edited_during_a_resume_is_not_replaced(make_job, edit):
    rows = prompts(21)
    job = make_job(rows[1:])
    job.run()
    finished = job.text()
    with job.start_on_stdin(rows[:1]) as process:
        job.output.write_text(edit(finished))
        stderr = process.communicate(lines(rows[1:]).encode(), TIMEOUT_SECONDS)[1].decode()
    assert process.returncode == 3 and f"{job.output} {CHANGED}" in stderr and job.text() == edit(finished)
    job.output.write_text(finished)
    job.write(rows)
    assert job.counts() == (0, 21, 0) and job.text() == job.stream()


def overwrite(weights):
    with weights.open("r+b") as file:
        file.seek(tensors_start(weights))
        file.write(bytes(weights.stat().st_size - file.tell()))


@pytest.mark.parametrize("change", [overwrite, lambda weights: os.truncate(weights, 0)])
def test_weights_that_change_in_place_give_no_record(rote, make_job, model_copy, change):
    """A GPU has its own copy, and so goes on."""
    rows, weights = prompts(8), model_copy / "model.safetensors"
    job = make_job(rows, model=model_copy)
    original = weights.read_bytes()
    with job.start_on_stdin(rows[:3]) as process:
        change(weights)
        stderr = process.communicate(lines(rows[3:]).encode(), TIMEOUT_SECONDS)[1].decode()
    if rote.device == "cpu":
        assert process.returncode == 3 and f"{weights} {CHANGED}" in stderr and len(job.journalled()) == 3
    weights.write_bytes(original)
    job.run()
    assert job.text() == job.stream()


def test_overwrite_keeps_what_it_drops(make_job):
    job = make_job(prompts(18))
    job.run()
    job.output.chmod(0o600)
    good = job.text()
    assert job.counts("--overwrite", "--context", 8, code=1) == (0, 0, 18)
    assert job.dropped.read_text() == good and job.dropped.stat().st_mode & 0o777 == 0o600

    job.run("--seed", 1)
    other = job.text()
    job.output.write_text(other + job.dropped.read_text())
    assert job.counts("--overwrite") == (0, 18, 0) and job.text() == good
    assert job.dropped.read_text() == good + other


def test_overwrite_keeps_the_records_of_a_journal(make_job):
    job = make_job(prompts(2))
    job.leave_journal(prompts(5))
    assert "3 finished records or other lines match no row" in job.run("--overwrite").stderr
    assert sorted(record["id"] for record in parse(job.dropped.read_text())) == ["r2", "r3", "r4"]
