"""Whole jobs under compute-sanitizer. The op tests make too many launches for its racecheck."""

import json
import os
import subprocess

import pytest
from conftest import MODELS

# Prompt chunks beside generated rows, then fewer and fewer rows; the last has a context that is split among blocks.
LENGTHS = [(3, 2), (5, 2), (17, 2), (9, 3), (33, 3), (530, 4)]
WORK = {
    "head-64": ("tiny-llama", []),
    "head-96": ("tiny-mistral", []),
    "head-128": ("tiny-qwen3", []),
    "head-256": ("tiny-gemma2", []),
    "general": ("tiny-llama-odd", []),
    "quantised": ("tiny-qwen3", ["--quantize", "q4_0"]),
    "hybrid": ("tiny-qwen3_5_moe_text", []),
    "packed-experts": ("tiny-qwen3_5_moe_text", ["--quantize", "q4_0"]),
    "fp8": ("tiny-qwen3", ["--quantize", "fp8"]),
}


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize(
    ("work", "architecture"),
    [*((work, "") for work in WORK), ("head-128", "80"), ("quantised", "80"), ("fp8", "89")],
)
def test_a_job_is_clean(rote, device, tmp_path, tool, work, architecture):
    if device == "cpu" or not os.environ.get("ROTE_SANITIZE"):
        pytest.skip("needs a GPU and ROTE_SANITIZE=1")
    model, flags = WORK[work]
    longest = json.loads((MODELS / model / "config.json").read_text())["max_position_embeddings"] - 4
    rows = [
        {"prompt_token_ids": [3 + i * prompt % 50 for i in range(min(prompt, longest))], "max_tokens": answer}
        for prompt, answer in LENGTHS
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sampling = ["--top-k", "9", "--top-p", "0.8", "--presence-penalty", "1", "--logprobs", "2", "--ignore-eos"]
    job = rote.command("batch", tmp_path / "rows.jsonl", "-m", MODELS / model, *sampling, *flags)
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9"]
    env = rote.env | {"ROTE_CUDA_ARCH": architecture}
    run = subprocess.run([*sanitizer, *job], capture_output=True, text=True, env=env)
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.count('"finish_reason"') == len(rows)
    assert "SUMMARY: 0 " in run.stdout
