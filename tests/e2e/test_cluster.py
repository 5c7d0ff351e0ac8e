"""Shards, joined by tools/ray/shards.py, give the bytes of one process."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

DRIVER = Path(__file__).resolve().parents[2] / "tools/ray/shards.py"

# A cluster of this machine alone, which lives until its stdin closes.
CLUSTER = """
import sys, ray
cluster = ray.init(address="local", num_cpus=2, num_gpus=0, include_dashboard=False, _node_ip_address="127.0.0.1",
                   object_store_memory=80 << 20, _temp_dir=sys.argv[1], log_to_driver=False)
print(cluster.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""


def write_job(path, rows):
    """Plain rows, rows with their own number of samples, OpenAI rows, a repeated id and a broken line."""
    lines = []
    for number in range(rows):
        prompt = f"Row {number}"
        body = {"messages": [{"role": "user", "content": prompt}], "n": 2}
        kinds = [
            {"prompt": prompt},
            {"prompt": prompt, "n": 1 + number % 3, "metadata": {"sample": 1, "error": "none"}},
            {"custom_id": f"c{number}", "url": "/v1/chat/completions", "body": body},
            {"id": f"r{number}", "prompt": prompt},
        ]
        lines.append(json.dumps(kinds[number % len(kinds)]))
    path.write_text("\n".join([*lines, "", '{"id": "r3", "prompt": "again"}', "{broken"]))
    return path


def join(output, count):
    command = [sys.executable, DRIVER, "join", "-o", output, "--shards", str(count)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("count, flags", [(1, []), (3, []), (3, ["--samples", 2]), (16, [])])
def test_join_gives_the_bytes_of_one_process(rote, tiny_llama, tmp_path, count, flags):
    job = ["batch", write_job(tmp_path / "in.jsonl", 11), "-m", tiny_llama, "-n", 4, "--temperature", 1, *flags]
    output = tmp_path / "out.jsonl"
    for index in range(count):
        rote(*job, "--shard", f"{index}/{count}", "-o", f"{output}.shard-{index}-of-{count}", code=None)
    assert join(output, count).returncode == 1
    assert output.read_bytes() == rote(*job, code=1).stdout.encode()


@pytest.mark.parametrize(
    "files, cause",
    [
        ({"1-of-2": '{"id":2}\n'}, None),
        ({}, "shard-1-of-2 is not finished"),
        ({"1-of-2": '{"id":2}\n', "1-of-2.partial": ""}, "shard-1-of-2 is not finished"),
        ({"1-of-2": '{"id":2}\n{"id":4}\n'}, "too many rows"),
        ({"1-of-2": '{"id":2,"te'}, "line 1 of"),
    ],
)
def test_join_takes_only_whole_shards(tmp_path, files, cause):
    output = tmp_path / "out"
    output.write_text("earlier")
    for name, text in ({"0-of-2": '{"id":1}\n'} | files).items():
        Path(f"{output}.shard-{name}").write_text(text)
    outcome = join(output, 2)
    assert outcome.returncode == (2 if cause else 0) and (cause or "joined") in outcome.stderr
    assert output.read_text() == ("earlier" if cause else '{"id":1}\n{"id":2}\n')
    assert not list(tmp_path.glob("*.tmp"))
    assert cause or Path(f"{output}.dropped").read_text() == "earlier\n"


def test_the_manuals_slurm_script_does_not_fall_back_to_the_cpu():
    script = (DRIVER.parents[2] / "docs/cluster.md").read_text().partition("#SBATCH")[2].partition("```")[0]
    assert "--gpus" in script and "--device cuda" in script


@pytest.fixture
def cluster(rote, request):
    """The environment that names a new cluster on the loopback address. The parameter holds Ray's variables."""
    pytest.importorskip("ray")
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:  # Socket paths must be short.
        # Without this file Ray asks cloud metadata services where it runs, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        env = {name: value for name, value in rote.env.items() if not name.startswith("RAY_")}
        env |= {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token"}
        env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, this keeps Ray to the loopback address.
        env |= getattr(request, "param", {})
        command = [sys.executable, "-c", CLUSTER, home]
        with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield env | {"RAY_ADDRESS": address}


def find_rote(output):
    """The ids of the process that writes this file and of its parent."""
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if os.fsencode(output) in (folder / "cmdline").read_bytes().split(b"\0"):
                return int(folder.name), int((folder / "stat").read_text().rpartition(")")[2].split()[1])
        except OSError:
            continue
    return None


def test_ray_job_survives_a_killed_worker(rote, tiny_llama, tmp_path, cluster):
    source, output = write_job(tmp_path / "in.jsonl", 400), tmp_path / "out.jsonl"
    flags = ["-m", str(tiny_llama), "--device", "cpu", "-n", "64", "--temperature", "1", "--ignore-eos"]
    command = [sys.executable, DRIVER, "run", source, "-o", output, "--shards", "2", "--rote", rote.executable]
    shard = Path(f"{output}.shard-0-of-2")
    journal = Path(f"{shard}.partial")
    with subprocess.Popen([*command, "--", *flags], env=cluster) as driver:
        while not journal.exists() or journal.read_bytes().count(b"\n") < 5:
            assert driver.poll() is None
            time.sleep(0.005)
        child, worker = find_rote(shard)
        os.kill(child, signal.SIGSTOP)  # So it cannot finish: only its death frees the lock for the retry.
        assert not shard.exists()
        os.kill(worker, signal.SIGKILL)
    assert driver.returncode == 1
    assert output.read_bytes() == rote("batch", source, *flags, code=1).stdout.encode()

    output.unlink()
    refused = subprocess.run([*command, "--", *flags, "--top-p", "7"], env=cluster)
    assert refused.returncode == 2 and not output.exists()


ALWAYS_SHORT_OF_MEMORY = {
    "RAY_memory_usage_threshold": "0.001",
    "RAY_min_memory_free_bytes": "-1",
    "RAY_memory_monitor_refresh_ms": "100",
}


@pytest.mark.parametrize("cluster", [ALWAYS_SHORT_OF_MEMORY], indirect=True)
def test_retries_bound_a_task_that_is_killed_for_memory(tmp_path, cluster):
    sleeper = tmp_path / "rote"
    sleeper.write_text("#!/bin/sh\nexec sleep 100\n")
    sleeper.chmod(0o755)
    command = [sys.executable, DRIVER, "run", write_job(tmp_path / "in.jsonl", 1), "-o", tmp_path / "out.jsonl"]
    command += ["--shards", "1", "--retries", "1", "--rote", sleeper]
    outcome = subprocess.run(command, env=cluster, capture_output=True, text=True, timeout=90)
    assert outcome.returncode == 3 and outcome.stderr.count("retries left") == 2 and "memory" in outcome.stderr
