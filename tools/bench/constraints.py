"""Measures what constraints cost a batch, and checks that they keep the same tokens.

    python -m tools.bench.constraints ROTE MODEL [--rows 256] [-- ENGINE_FLAGS...]

The model needs a tokenizer, and random weights will do. Each constrained job is compared with a free one whose rows
have the same prompts and lengths. It exits 1 if one keeps under 80% of that speed, or if a row's tokens change in a
batch that mixes all kinds.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = dict[str, Any]

LEAST_SHARE = 0.8
ROUNDS = 3


def review_schema(summary_length: int) -> Row:
    properties = {
        "sentiment": {"enum": ["positive", "negative", "mixed"]},
        "stars": {"type": "integer", "minimum": 1, "maximum": 5},
        "date": {"type": "string", "format": "date"},
        "topics": {"type": "array", "items": {"type": "string", "maxLength": 30}, "maxItems": 4},
        "summary": {"type": "string", "maxLength": summary_length},
    }
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


@dataclass(frozen=True)
class Job:
    seconds: float
    tokens: list[list[int]]


def run(command: list[str], rows: list[Row]) -> Job:
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        Path(file.name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        finished = subprocess.run([*command, file.name], capture_output=True, text=True)
    records = [json.loads(line) for line in finished.stdout.split("\n") if line]
    if len(records) != len(rows) or any(
        record.get("error", {}).get("code", "truncated") != "truncated" for record in records
    ):
        raise SystemExit(finished.stderr)
    stats = dict(line.split(": ", 1) for line in finished.stderr.splitlines())
    return Job(float(stats["job_seconds"]), [record["token_ids"] for record in records])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rote", help="the executable")
    parser.add_argument("model")
    parser.add_argument("--rows", type=int, default=256)
    parser.add_argument("flags", nargs="*", help="more flags for rote batch")
    options = parser.parse_intermixed_args()
    command = [options.rote, "batch", "-m", options.model, "--stats", "--max-batch", str(options.rows), "-n", "128"]
    command += ["--temperature", "1", "--ignore-eos", *options.flags]

    prompts: list[Row] = [{"prompt": f"Review number {index}: the lamp works."} for index in range(options.rows)]
    kinds = {
        "one schema": [row | {"schema": review_schema(400)} for row in prompts],
        "a schema for each row": [row | {"schema": review_schema(300 + i)} for i, row in enumerate(prompts)],
    }
    passed = True
    results = []
    for name, rows in kinds.items():
        constrained = min((run(command, rows) for _ in range(ROUNDS)), key=lambda job: job.seconds)
        free_rows = [row | {"max_tokens": len(tokens)} for row, tokens in zip(prompts, constrained.tokens, strict=True)]
        free = min((run(command, free_rows) for _ in range(ROUNDS)), key=lambda job: job.seconds)
        count, share = sum(map(len, constrained.tokens)), free.seconds / constrained.seconds
        print(f"{name}: {count} tokens in {constrained.seconds:.3f} s, free in {free.seconds:.3f} s; {share:.0%}")
        passed &= share >= LEAST_SHARE
        results += [(rows, constrained), (free_rows, free)]

    picks = [results[index % len(results)] for index in range(options.rows)]
    mixed = run(command, [rows[index] for index, (rows, _) in enumerate(picks)])
    changed = sum(mixed.tokens[index] != job.tokens[index] for index, (_, job) in enumerate(picks))
    print(f"mixed batch: {changed} of {options.rows} rows changed")
    sys.exit(0 if passed and changed == 0 else 1)


if __name__ == "__main__":
    main()
