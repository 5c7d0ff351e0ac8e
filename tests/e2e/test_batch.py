"""`rote batch`: records, ids and seeds, samples, shards, streams and messages."""

import json
import os
import random
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from checkpoints import END, START, make_bigram_model, make_endless_model, make_reciting_model, update_json
from conftest import MEMORY_CAP_BYTES, ROOT
from jobs import lines, parse, prompts
from terminal import Terminal


def test_same_tokens_however_batched(rote, tiny_llama, device):
    script = ROOT / "tools/bench/same_tokens.py"
    process = subprocess.run(
        [sys.executable, script, rote.executable, tiny_llama, "--device", device], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert [line[:4] for line in process.stdout.splitlines()] == ["same"] * (10 if device == "cpu" else 9)


def test_rows_on_a_long_prefix_have_the_bits_that_they_have_alone(rote, tiny_llama, device):
    ids = random.Random(0)
    prefixes = [ids.choices(range(10, 200), k=length) for length in (440, 300)]
    rows = [
        {"prompt_token_ids": prefixes[row % 5 // 4] + ids.choices(range(10, 200), k=row % 20)} for row in range(150)
    ]
    flags = ["batch", "-", "-m", tiny_llama, "-n", 20, "--ignore-eos", "--temperature", 1, "--logprobs", 1, "--stats"]
    shared = rote(*flags, input=lines(rows))
    assert (int(shared.stats()["bundled_rows"]) > 1000) == (device != "cpu")
    assert shared.stdout == rote(*flags, "--no-prefix-cache", input=lines(rows)).stdout


def test_bad_rows_neither_stop_the_job_nor_shift_results(make_job):
    good = prompts(2)
    alone = parse(make_job(good, "--context", 64).stream())
    job = make_job(
        [
            good[0],
            '{"id": "broken", "prompt": ',
            "",
            {"id": "long", "prompt_token_ids": [5] * 65, "metadata": {"page": 3}},
            {"id": "picture", "prompt": "What is it?", "images": ["missing.png"]},
            good[1],
        ],
        *("--context", 64),
    )
    assert job.counts(code=1) == (2, 0, 3)
    first, broken, long, picture, last = job.records()
    assert [first, last] == alone
    assert [(row["id"], row["line"]) for row in (broken, long, picture)] == [("broken", 2), ("long", 4), ("picture", 5)]
    assert broken["error"]["code"] == "invalid_request"
    assert long["error"] == {
        "code": "context_length_exceeded",
        "message": "the prompt has 65 tokens; the context holds 64",
    }
    assert long["metadata"] == {"page": 3}
    assert re.search("images|missing.png", picture["error"]["message"])
    assert sorted(path.name for path in job.input.parent.iterdir()) == ["in.jsonl", "out.jsonl"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"temprature": 1}, "temperature"),
        ({"n": 0}, "n is 0"),
        ({"n": "2"}, 'n is "2"'),
        ({"seed": "random"}, "--seed random"),
        ({"logit_bias": [1, 2]}, "logit_bias"),
    ],
)
def test_a_setting_that_cannot_be_honoured_fails_its_row(make_job, fields, named):
    (record,) = parse(make_job(prompts(1, **fields)).stream(code=1))
    assert record["error"]["code"] == "invalid_request" and named in record["error"]["message"]


def test_a_row_too_large_for_the_cache_fails_alone(make_job):
    rows = [{"prompt_token_ids": [5] * 70}, {"prompt_token_ids": [5] * 60, "max_tokens": 20}, {"prompt": "Hi"}]
    prompt, answer, fine = parse(make_job(rows).stream("--kv-tokens", 64, "--ignore-eos", code=1))
    assert prompt["error"]["code"] == answer["error"]["code"] == "out_of_memory"
    assert answer["line"] == 2 and len(answer["token_ids"]) == 5
    assert fine["finish_reason"] == "length"


def test_a_template_may_make_prompts_far_longer_than_their_rows(make_job, model_copy):
    update_json(model_copy / "tokenizer_config.json", chat_template="{{ messages[-1].content * times | default(1) }}")
    rows = [{"prompt": "~", "template_args": {"times": times}} for times in (1, 40, 40, 900, 2, 3000, 1)]
    job = make_job(rows, "--ignore-eos", "--logprobs", 1, model=model_copy)
    stats = job.run().stats()
    assert [record["usage"]["prompt_tokens"] for record in job.records()] == [1, 40, 40, 900, 2, 3000, 1]
    assert (int(stats["prompt_tokens"]), int(stats["generated_tokens"])) == (3984, 6 * len(rows))
    assert job.text() == job.rote("batch", "-", *job.flags, input=lines(rows)).stdout  # Sized for the whole context.


def test_json_depth_is_bounded_and_strings_do_not_count(make_job):
    nested = ['{"prompt": "a", "metadata": ' + "[" * depth + "]" * depth + "}" for depth in (125, 126)]
    rows = [*nested, {"prompt": "a", "metadata": ["\\", '"' + "[{" * 200, *[{}] * 200]}]
    deepest, too_deep, flat = parse(make_job(rows).stream(code=1))
    assert "error" not in deepest and "nested over 126" in too_deep["error"]["message"]
    assert flat["metadata"] == rows[2]["metadata"]


def test_ids(make_job):
    rows = [{"prompt": "a"}, "{", {"id": 2, "prompt": "b"}, {"id": "1", "prompt": "c"}, {"id": None, "prompt": "d"}]
    records = parse(make_job(rows).stream(code=1))
    assert [record["id"] for record in records] == [1, 2, 2, "1", 5]
    codes = [record.get("error", {}).get("code") for record in records]
    assert codes == [None, "invalid_request", None, "duplicate_id", None]
    assert "line 1" in records[3]["error"]["message"]


def test_other_keys_join_metadata_with_one_warning(make_job):
    job = make_job([*prompts(2, topic="x", metadata={"a": 1}), {"prompt": "Hi", "topic": "y", "metadata": [1]}])
    assert job.run().stderr.count('"topic"') == 1
    joined = {"a": 1, "topic": "x"}
    assert [record["metadata"] for record in job.records()] == [joined, joined, {"metadata": [1], "topic": "y"}]


def test_a_row_is_the_same_alone_among_others_reordered_and_through_run(rote, make_job, tiny_llama):
    rows = prompts(32, prompt="Hi", logprobs=2)
    records = parse(make_job(rows).stream())
    assert len({record["seed"] for record in records}) == 32 and all(record["seed"] < 2**53 for record in records)
    assert len({record["text"] for record in records}) > 16
    assert parse(make_job(rows[::-1]).stream()) == records[::-1]
    assert parse(make_job([rows[7]]).stream()) == [records[7]]
    assert parse(make_job([rows[7]]).stream("--seed", 1))[0]["seed"] != records[7]["seed"]
    seed = records[7]["seed"]
    assert parse(make_job([rows[7] | {"seed": seed}]).stream("--seed", 1)) == [records[7]]
    alone = rote("run", "-m", tiny_llama, "--json", "-n", 6, "--temperature", 1, "--logprobs", 2, "--seed", seed, "Hi")
    assert {"id": "r7"} | alone.json() == records[7]


def test_samples_are_numbered_and_share_the_prompt(make_job):
    rows = [{"prompt_token_ids": list(range(3, 68))}, {"prompt": "Hi", "n": 2}, {"prompt": ""}]
    job = make_job(rows)
    stats = job.run("--samples", 3, code=1).stats()
    records = job.records()
    expected = [(1, 0), (1, 1), (1, 2), (2, 0), (2, 1), (3, 0), (3, 1), (3, 2)]
    assert [(record["id"], record["sample"]) for record in records] == expected
    assert len({record["text"] for record in records[:3]}) == 3
    assert int(stats["cached_prompt_tokens"]) >= 2 * 64 and stats["rows"] == "3"
    assert {"sample": 0} | parse(job.stream(code=1))[0] == records[0]
    assert job.counts("--samples", 4, code=1) == (1, 5, 4)


def test_shards_interleave_to_the_whole_job(make_job):
    job = make_job([*[{"prompt": "Hi"}] * 6, {"id": 2, "prompt": "Taken in another shard"}, "{"])
    whole = job.stream(code=1).split("\n")[:-1]
    for index, code in enumerate([1, 1, 0]):
        assert job.stream("--shard", f"{index}/3", code=code) == lines(whole[index::3])
    assert job.counts("--shard", "8/9") == (0, 0, 0) and job.text() == ""


def test_a_sheet_with_a_template_equals_json_lines(rote, make_job, tmp_path):
    job = make_job([{"id": "a", "prompt": "Summarise: x, y", "metadata": {"id": "a", "text": "x, y"}}])
    (tmp_path / "in.csv").write_text('id,text\na,"x, y"\n')
    sheet = rote("batch", tmp_path / "in.csv", "--prompt-template", "Summarise: {text}", *job.flags)
    assert sheet.stdout == job.stream()


def test_a_fault_of_the_file_is_found_before_the_model(rote, tmp_path):
    (tmp_path / "in.csv").write_text('prompt\nfine\n"unclosed\n')
    assert "in.csv" in rote.error("batch", tmp_path / "in.csv", "-o", tmp_path / "out", "-m", "/nowhere", code=2)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize("flags", [("--shard", "3/3"), ("--shard", "1"), ("--samples", 0), ("--unordered",)])
def test_bad_flags(rote, make_job, flags):
    assert flags[0] in rote.error(*make_job(prompts(1)).arguments(*flags), code=2)


def test_answers_end_at_1024_tokens(rote, model_copy, tmp_path):
    (tmp_path / "in.txt").write_text("Sing.\n")
    outcome = rote("batch", tmp_path / "in.txt", "-m", make_endless_model(model_copy), "--threads", 1, "--stats")
    assert outcome.json()["text"] == "la" * 1024
    start, summary, cut = [
        line for line in outcome.stderr.splitlines() if line.startswith("rote: ") and " rows," not in line
    ]
    assert re.fullmatch(
        rf"rote: model {model_copy} on {rote.device} \(.+\); greedy, seed 0, at most 1024 tokens", start
    )
    assert summary.startswith("rote: 1 generated, 0 kept, 0 failed; 1024 tokens in ")
    assert "1 of the new answers were cut short" in cut
    assert "\x1b" not in outcome.stderr


@pytest.mark.parametrize("colon", [":", " \t: "])
def test_memory_is_sized_by_a_rows_settings_however_they_are_spaced(rote, model_copy, tmp_path, colon):
    row = {"prompt": "Sing.", "stop": "la", "n": 3, "temperature": 1, "max_tokens": 900}
    (tmp_path / "in.jsonl").write_text(json.dumps(row, separators=(",", colon)))
    outcome = rote("batch", tmp_path / "in.jsonl", "-m", make_endless_model(model_copy), "-n", 1, "--stats")
    assert int(outcome.stats()["kv_tokens"]) > 3 * 900


def test_a_setting_whose_key_is_escaped_still_counts(rote, model_copy, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"prompt": "Sing.", "\\u006e": 2, "temperature": 1, "max_t\\u006fkens": 900}\n')
    outcome = rote("batch", tmp_path / "in.jsonl", "-m", make_endless_model(model_copy), "--threads", 1, "-n", 1)
    assert [record["text"] for record in parse(outcome.stdout)] == ["la" * 900] * 2


def test_rows_on_stdin_are_answered_as_they_arrive(rote, make_job):
    rows = prompts(3)
    job = make_job(rows)
    expected = parse(job.stream())
    with rote.start("batch", "-", *job.flags, stdin=subprocess.PIPE) as process:
        for row, record in zip(rows, expected, strict=True):
            process.stdin.write(lines([row]).encode())
            process.stdin.flush()
            assert json.loads(process.stdout.readline()) == record
        process.stdin.close()
        assert process.wait() == 0


def test_a_closed_pipe_ends_the_job_while_stdin_stays_open(rote, make_job):
    with rote.start("batch", "-", *make_job([]).flags, stdin=subprocess.PIPE) as process:
        process.stdout.close()
        process.stdin.write(lines(prompts(1)).encode())
        process.stdin.flush()
        assert process.wait(60) == 141


def test_a_slow_row_does_not_stall_the_others(make_job, model_copy, tmp_path):
    """The 6 MB of records behind it are more than may wait in memory."""
    model = make_bigram_model(model_copy, {START: {END: 8}, 9: {9: 8}})
    slow = {"id": "slow", "prompt_token_ids": [9], "max_tokens": 3000}
    quick = {"prompt_token_ids": [5], "metadata": "x" * 30000, "n": 200}
    job = make_job([slow, quick], model=model)
    unordered = parse(job.stream("--unordered"))
    assert unordered[-1]["id"] == "slow"
    assert parse(job.stream(env={"TMPDIR": tmp_path})) == [unordered[-1], *unordered[:-1]]
    assert not list(tmp_path.glob("rote-*"))
    job.stream(env={"TMPDIR": tmp_path / "missing"}, code=3)


def test_progress(rote, make_job, model_copy):
    rows = [{"prompt": "Hi"}, {"prompt": "Hi", "max_tokens": 200000}]
    job = make_job(rows, model=make_endless_model(model_copy))
    with Terminal(rote, *job.arguments()) as terminal:
        assert re.search(r"\[=+ +\]  50% 1 of 2 rows, 0:\d\d:\d\d left, \d+ tokens/s in$", terminal.read_until("/s in"))
        terminal.type("\x03")
        assert terminal.finish()[0] == 130
    with rote.start(*job.arguments()) as process:
        line = next(line for line in process.stderr if b"tokens/s" in line)
        process.send_signal(signal.SIGTERM)
    assert re.fullmatch(rb"rote: 1 of 2 rows, \d+ tokens/s in, \d+ out \(50%\)\n", line)


def chat_row(custom_id, **body):
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]} | body
    return {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}


def test_openai_chat_rows(make_job):
    types = pytest.importorskip("openai.types.chat")
    row = chat_row("a", max_completion_tokens=10, logprobs=True, top_logprobs=2, n=3, stream=False)
    own = parse(make_job([{"id": "a", "prompt": "Hi", "max_tokens": 10, "logprobs": 2, "n": 3}]).stream("--ignore-eos"))
    job = make_job([row, chat_row("b", logprobs=False)], "--ignore-eos", "--logprobs", 1)
    assert job.run().stderr.count('"gpt-4o"') == 1
    record, plain = job.records()
    assert (record["custom_id"], record["error"], record["response"]["status_code"]) == ("a", None, 200)
    body = types.ChatCompletion.model_validate(record["response"]["body"], strict=True)
    assert body.model == "tiny-llama" and [choice.index for choice in body.choices] == [0, 1, 2]
    assert (body.usage.completion_tokens, body.usage.total_tokens) == (30, 30 + own[0]["usage"]["prompt_tokens"])
    for choice, sample in zip(body.choices, own, strict=True):
        assert (choice.message.content, choice.finish_reason) == (sample["text"], "length")
        assert len(choice.logprobs.content) == 10
        for entry, expected in zip(choice.logprobs.content, sample["logprobs"], strict=True):
            assert entry.logprob == expected["logprob"]
            assert [top.logprob for top in entry.top_logprobs] == [top["logprob"] for top in expected["top"]]
            assert entry.token == bytes(entry.bytes).decode(errors="replace")
    assert types.ChatCompletion.model_validate(plain["response"]["body"], strict=True).choices[0].logprobs is None

    before = job.text()
    assert job.counts() == (0, 2, 0) and job.text() == before
    job.write([chat_row("a", **row["body"] | {"n": 2}), chat_row("b", logprobs=False)])
    assert job.counts("--overwrite") == (1, 1, 0) and job.text() == job.stream()


def test_openai_completion_rows(make_job, model_copy):
    types = pytest.importorskip("openai.types")
    model = make_reciting_model(model_copy, " Hello", " world", END)
    rows = [
        {"custom_id": name, "url": "/v1/completions", "body": {"prompt": prompt, "logprobs": 1}}
        for name, prompt in [("text", "ab"), ("list", ["ab"]), ("ids", [5, 6])]
    ]
    records = parse(make_job(rows, model=model).stream())
    assert len(records) == 3
    for record in records:
        body = types.Completion.model_validate(record["response"]["body"], strict=True)
        (choice,) = body.choices
        assert (choice.text, choice.finish_reason) == (" Hello world", "stop") and body.usage.prompt_tokens <= 2
        assert (choice.logprobs.tokens, choice.logprobs.text_offset) == ([" Hello", " world"], [0, 6])
        assert [list(top) for top in choice.logprobs.top_logprobs] == [[" Hello"], [" world"]]


def test_openai_rows_that_cannot_be_honoured_fail_in_that_format(make_job):
    rows = {
        "response_format": chat_row("a", response_format={"type": "grammar"}),
        "stream": chat_row("b", stream=True),
        "tools": chat_row("c", tools=[{"type": "function"}]),
        "top_logprobs": chat_row("d", top_logprobs=2),
        "max_completion_tokens": chat_row("e", max_completion_tokens=0),
        "/v1/embeddings": chat_row("f") | {"url": "/v1/embeddings"},
        "body is 3": chat_row("g") | {"body": 3},
        "n is 129": chat_row("h", n=129),
        "taken by line 1": chat_row("a"),
        "not valid JSON": '{"custom_id": "i", "body": {',
    }
    job = make_job(rows.values())
    assert job.counts(code=1) == (0, 0, len(rows))
    for line, (named, custom_id, record) in enumerate(zip(rows, "abcdefghai", job.records(), strict=True), 1):
        assert (record["custom_id"], record["response"], record["line"]) == (custom_id, None, line)
        assert named in record["error"]["message"]
    assert job.counts(code=1) == (0, 0, len(rows))


@pytest.mark.skipif("ROTE_BIN_IS_SANITIZED" in os.environ, reason="a sanitizer reserves terabytes of address space")
def test_a_stream_takes_no_more_memory_than_its_file_and_runs_under_a_cap(rote, model_copy, tmp_path):
    update_json(model_copy / "config.json", max_position_embeddings=1 << 17)
    source = tmp_path / "in.jsonl"
    source.write_text(lines({"prompt": f"{index} " * 20} for index in range(1500)))

    def peak_kilobytes(name):
        def cap_memory():
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))

        flags = [
            "-m",
            model_copy,
            "--device",
            "cpu",
            "--threads",
            1,
            "-n",
            1,
            "-q",
            "-o",
            tmp_path / f"{len(str(name))}.jsonl",
        ]
        with source.open() as rows, rote.start("batch", name, *flags, stdin=rows, preexec_fn=cap_memory) as process:
            peak = 0
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"VmHWM:\s+(\d+)", status))])
                time.sleep(0.01)
        assert process.returncode == 0
        return peak

    from_file = peak_kilobytes(source)
    assert 0 < peak_kilobytes("-") < 2 * from_file < 160_000
