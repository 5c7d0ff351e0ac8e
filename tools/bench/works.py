"""Times `rote batch` on seeded rows of token ids, and prints output tokens per second, without loading.

python -m tools.bench.works ROTE MODEL WORK... [--flags="--quantize fp8"]
"""

import argparse
import json
import random
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tools.bench.engines import name_values

TOKEN_IDS = range(10, 32_000)  # Ordinary tokens in most vocabularies.


@dataclass(frozen=True)
class Work:
    rows: int
    prompt: tuple[int, int]  # The fewest and the most tokens.
    answer: tuple[int, int]
    temperature: float = 0
    top_p: float = 1
    shared: int = 0  # The tokens of a prefix that all prompts have.


WORKS = {
    "decode1": Work(1, (256, 256), (256, 256)),
    "job": Work(2048, (128, 128), (128, 128)),
    "mixed": Work(1000, (50, 1500), (20, 500), temperature=0.8, top_p=0.95),
    "label": Work(4000, (100, 100), (4, 4), shared=1500),
}


def rows_of(name: str) -> str:
    work, lengths, tokens = WORKS[name], random.Random(name), random.Random(f"{name} 0")
    settings = {"ignore_eos": True, "temperature": work.temperature, "top_p": work.top_p, "top_k": 0}
    prefix = tokens.choices(TOKEN_IDS, k=work.shared)
    lines = []
    for _ in range(work.rows):
        prompt = prefix + tokens.choices(TOKEN_IDS, k=lengths.randint(*work.prompt))
        lines.append(json.dumps({"prompt_token_ids": prompt, "max_tokens": lengths.randint(*work.answer)} | settings))
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rote", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("works", nargs="+", choices=WORKS)
    parser.add_argument("--flags", default="", help="more flags for rote")
    args = parser.parse_args()
    for name in args.works:
        with tempfile.TemporaryDirectory() as scratch:
            rows = Path(scratch) / "rows.jsonl"
            rows.write_text(rows_of(name))
            command = [
                args.rote.absolute(),
                "batch",
                "-m",
                args.model,
                rows,
                "-o",
                rows.with_stem("results"),
                "--stats",
            ]
            run = subprocess.run([*command, *shlex.split(args.flags)], capture_output=True, text=True)
        if run.returncode != 0:
            raise SystemExit(run.stderr)
        stats = name_values(run.stderr)
        cached = f" ({stats['cached_prompt_tokens']} prompt tokens from the cache)" if WORKS[name].shared else ""
        print(f"{name}: {stats['output_tokens_per_second']}{cached}", flush=True)


if __name__ == "__main__":
    main()
