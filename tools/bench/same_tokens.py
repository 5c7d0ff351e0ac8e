"""Checks that sampled requests give the same tokens and log-probabilities, bit for bit, however they are batched.

    python tools/bench/same_tokens.py ROTE MODEL [--device cuda] [--rows 200] [--jobs 4] [-- ENGINE_FLAGS...]

Prompts are token ids, so the model needs no tokenizer. It prints a line for each variant and exits 1 if one differs, or
if it did not preempt or hit the prefix cache as it was meant to. The model's context must hold 1,180 tokens,
and each of the --jobs processes holds a copy of it.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Records = dict[str, str]  # By id, as text: floats print with the digits that read back as the same bits.

LONGEST_PROMPT = 1100
LONGEST_ANSWER = 80
ROWS_THROUGH_RUN = 3
# Room for the longest request alone, and fixed elsewhere too, so that concurrent processes do not race for memory.
TIGHT_KV_TOKENS = LONGEST_PROMPT + LONGEST_ANSWER + 16
AMPLE_KV_TOKENS_PER_ROW = 160


@dataclass(frozen=True)
class Variant:
    name: str
    flags: tuple[str, ...]
    shuffled: bool = False
    caches: bool = True
    preempts: bool = False


def variants(device: str) -> list[Variant]:
    """The first is the one that the others are compared with."""
    wide = ("--max-batch", "1024")
    found = [
        Variant("max-batch 1024", wide),
        Variant("max-batch 1", ("--max-batch", "1")),
        Variant("max-batch 7", ("--max-batch", "7")),
        Variant("shuffled", wide, shuffled=True),
        Variant("prefill-chunk 37", (*wide, "--prefill-chunk", "37")),
        Variant("prefill-chunk 4096", (*wide, "--prefill-chunk", "4096")),
        Variant("no prefix cache", (*wide, "--no-prefix-cache"), caches=False),
        Variant("preemption", wide, preempts=True),
    ]
    return [*found, Variant("2 threads", (*wide, "--threads", "2"))] if device == "cpu" else found


def make_rows(count: int, vocabulary: int) -> list[Row]:
    """Every 25th prompt has over 1,000 tokens, and every third starts with one shared prefix."""
    generator = random.Random(0)

    def tokens(length: int) -> list[int]:
        return [generator.randrange(vocabulary) for _ in range(length)]

    shared = tokens(70)
    filters: list[Row] = [{}, {"top_k": 40}, {"top_p": 0.9}, {"min_p": 0.05}, {"repetition_penalty": 1.2}]
    rows = []
    for index in range(count):
        length = generator.randint(1001, LONGEST_PROMPT - 70) if index % 25 == 1 else generator.randint(1, 60)
        row = {
            "id": f"r{index}",
            "prompt_token_ids": (shared if index % 3 == 0 else []) + tokens(length),
            # A run of long answers outgrows the spare pages that its rows were admitted with.
            "max_tokens": LONGEST_ANSWER if 2 <= index % 100 < 25 else generator.randint(1, 30),
            "temperature": generator.choice([0.7, 1.0, 1.3]),
            "logprobs": 3,
        }
        rows.append(row | generator.choice(filters))
    return rows


@dataclass(frozen=True)
class Runner:
    rote: str
    flags: list[str]
    rows: list[Row]

    def call(self, command: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        process = subprocess.run(
            [self.rote, command, *self.flags, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if process.returncode != 0:
            raise SystemExit(f"rote {command} exited with {process.returncode}:\n{process.stderr}")
        return process

    def batch(self, variant: Variant) -> tuple[Records, dict[str, str]]:
        rows = random.Random(1).sample(self.rows, len(self.rows)) if variant.shuffled else self.rows
        kv_tokens = TIGHT_KV_TOKENS if variant.preempts else TIGHT_KV_TOKENS + AMPLE_KV_TOKENS_PER_ROW * len(rows)
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
            file.flush()
            process = self.call("batch", file.name, "--stats", "--kv-tokens", str(kv_tokens), *variant.flags)
        records = [json.loads(line) for line in process.stdout.split("\n") if line]
        stats = dict(line.split(": ", 1) for line in process.stderr.splitlines() if not line.startswith("rote: "))
        return {record.pop("id"): json.dumps(record) for record in records}, stats

    def run(self, row: Row, seed: int) -> str:
        arguments = ["--json", "--seed", str(seed), "--token-ids", ",".join(map(str, row["prompt_token_ids"]))]
        for key, value in row.items():
            if key not in ("id", "prompt_token_ids"):
                arguments += [f"--{key.replace('_', '-')}", str(value)]
        return json.dumps(json.loads(self.call("run", *arguments).stdout))


def report(name: str, ids: list[str], records: Records, expected: Records, note: str, faults: list[str]) -> bool:
    differing = [key for key in ids if key not in records or records[key] != expected.get(key)]
    if differing:
        faults = [f"{len(differing)} rows differ, first {differing[0]}", *faults]
    print(f"{'FAIL' if faults else 'same'}  {name:<20} {'; '.join([*faults, note])}", flush=True)
    return not faults


def compare(runner: Runner, all_variants: list[Variant], jobs: int) -> bool:
    ids = [row["id"] for row in runner.rows]
    passed = True
    with ThreadPoolExecutor(jobs) as pool:
        batches = [pool.submit(runner.batch, variant) for variant in all_variants]
        expected = batches[0].result()[0]
        # The second row is long, and the fourth takes its prefix from the cache in a batch.
        alone = {
            row["id"]: pool.submit(runner.run, row, json.loads(expected[row["id"]])["seed"])
            for row in runner.rows[1 : 1 + ROWS_THROUGH_RUN]
        }
        for variant, batch in zip(all_variants, batches, strict=True):
            records, stats = batch.result()
            cached, preemptions = int(stats["cached_prompt_tokens"]), int(stats["preemptions"])
            faults = []
            if (cached > 0) != variant.caches:
                faults.append("the prefix cache was not used" if variant.caches else "the prefix cache was used")
            if variant.preempts and preemptions == 0:
                faults.append("nothing was preempted")
            note = (
                f"{len(records)} rows, {stats['generated_tokens']} tokens, {cached} cached, "
                f"{preemptions} preemptions, {float(stats['job_seconds']):.1f} s"
            )
            passed &= report(variant.name, ids, records, expected, note, faults)
        records = {key: future.result() for key, future in alone.items()}
        return report("rote run", list(alone), records, expected, f"{len(alone)} rows", []) and passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rote", help="the executable")
    parser.add_argument("model", type=Path, help="a model's folder or GGUF file")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=1, help="variants that run at once")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:split])

    info = subprocess.run([options.rote, "info", "-m", options.model], capture_output=True, text=True, check=True)
    rows = make_rows(options.rows, int(info.stdout.split("\nvocab: ")[1].split()[0]))
    flags = ["-m", str(options.model), "--device", options.device, "--threads", "1", *sys.argv[split + 1 :]]
    sys.exit(0 if compare(Runner(options.rote, flags, rows), variants(options.device), options.jobs) else 1)


if __name__ == "__main__":
    main()
