"""Times the prompts in tools/bench/prompts, one at a time, with speculation off and on. It needs real weights.

    python -m tools.bench.speculation ROTE MODEL [--draft MODEL]

Rates are output tokens per second over a whole job, prompts included. The runs take turns, and the fastest counts.
"""

import argparse
import subprocess
from pathlib import Path

from tools.bench.engines import name_values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rote", type=Path)
    parser.add_argument("model")
    parser.add_argument("--draft", metavar="MODEL")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--max-tokens", default="200", metavar="N")
    args = parser.parse_args()
    modes = (["--speculate", "off"], ["--draft", args.draft] if args.draft else [])
    for rows in sorted(Path(__file__).with_name("prompts").glob("*.jsonl")):
        command = [
            args.rote.absolute(),
            "batch",
            rows,
            "-m",
            args.model,
            "-n",
            args.max_tokens,
            "--max-batch",
            "1",
            "--stats",
        ]
        runs = [subprocess.run([*command, *mode], capture_output=True, text=True) for mode in modes * args.runs]
        for run in runs:
            if run.returncode > 1 or run.stdout != runs[0].stdout:
                raise SystemExit(f"{rows.stem} failed, or its results changed:\n{run.stderr}")
        stats = [name_values(run.stderr) for run in runs]
        off, on = (max(float(run["output_tokens_per_second"]) for run in stats[mode::2]) for mode in (0, 1))
        counts = "{accepted_tokens} of {drafted_tokens} drafts accepted, {generated_tokens} tokens".format_map(
            stats[-1]
        )
        print(f"{rows.stem}: {off:.1f} off, {on:.1f} on, {on / off:.2f}×; {counts}", flush=True)


if __name__ == "__main__":
    main()
