"""Times batch jobs with rote or vLLM, and prints output tokens per second, without loading.

    python -m tools.bench.works ROTE MODEL WORK... [--flags="--quantize fp8"]
    python -m tools.bench.works vllm FOLDER WORK... [--flags='{"quantization": "fp8"}']

Each of rote's runs is a new process. vLLM starts once, and is warmed up for each work. Neither speculates, as random
weights repeat themselves more than real ones.
"""

import argparse
import json
import os
import shlex
import tempfile
from pathlib import Path

from tools.bench.engines import name_values
from tools.bench.jobs import WORKS, rows_of
from tools.bench.process import run
from tools.bench.vllm_peer import Vllm

TIMEOUT_SECONDS = 3600


def time_rote(command: list[str], name: str, seed: int) -> tuple[float, str]:
    """The job's seconds, and what else there is to say of it."""
    with tempfile.TemporaryDirectory() as scratch:
        rows = Path(scratch) / "rows.jsonl"
        rows.write_text("".join(json.dumps(row) + "\n" for row in rows_of(name, seed)))
        files = [str(rows), "-o", str(rows.with_stem("results"))]
        finished = run([*command, *files], TIMEOUT_SECONDS, dict(os.environ), watch_memory=True)
    if finished.failure:
        raise SystemExit(f"{finished.failure}\n{finished.stderr}")
    stats = name_values(finished.stderr)
    notes = f", {int(stats['cached_prompt_tokens']) / int(stats['prompt_tokens']):.0%} of the prompts from the cache"
    if finished.peak_anonymous_bytes:
        notes += f", {finished.peak_anonymous_bytes / 1e9:.2f} GB of host memory beyond mapped files"
    return float(stats["job_seconds"]), notes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engine", help="the path of rote, or vllm")
    parser.add_argument("model", type=Path)
    parser.add_argument("works", nargs="+", choices=WORKS)
    parser.add_argument("--flags", default="", help="more flags for rote, or arguments of vllm.LLM as JSON")
    parser.add_argument("--once", action="store_true", help="run works of up to 64 rows once, not three times")
    args = parser.parse_args()
    peer = Vllm(args.model, args.works, json.loads(args.flags or "{}")) if args.engine == "vllm" else None
    command = [
        os.path.abspath(args.engine),
        "batch",
        "-m",
        str(args.model),
        "--stats",
        "--speculate",
        "off",
        *shlex.split(args.flags),
    ]
    for name in args.works:
        seeds = range(1 if args.once else WORKS[name].runs)
        seconds, notes = (peer.time(name, seeds), "") if peer else min(time_rote(command, name, seed) for seed in seeds)
        tokens = sum(row["max_tokens"] for row in rows_of(name))
        print(f"{name}: {tokens / seconds:.1f} in {seconds:.3f} s{notes}", flush=True)


if __name__ == "__main__":
    main()
