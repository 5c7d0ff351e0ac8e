"""Measures how the time and peak memory of `rote batch` grow from 10,000 rows to 100,000.

    python tools/bench/batch_scaling.py ROTE MODEL [-- FLAGS...]

Use a tiny model with a tokenizer, so that the job's own work shows. It exits 1 if the larger job takes over 11 times as
long, or 50 MB more memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

SMALL, LARGE = 10_000, 100_000
MOST_TIME_RATIO = 11
MOST_EXTRA_MEGABYTES = 50


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(name: str, command: list[str]) -> Cost:
    start = time.monotonic()
    with subprocess.Popen(command) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"rote exited with {os.waitstatus_to_exitcode(status)}")
    cost = Cost(time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
    print(f"{name:<24} {cost.seconds:6.2f} s, {cost.cpu_seconds:6.2f} CPU s, {cost.megabytes:5.1f} MB", flush=True)
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rote", help="the executable")
    parser.add_argument("model", help="a model's folder")
    parser.add_argument("flags", nargs="*", help="more flags for rote batch")
    options = parser.parse_args()

    costs = {}
    for rows in (SMALL, LARGE):
        with tempfile.TemporaryDirectory() as folder:
            source, output = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
            with source.open("w") as file:
                file.writelines(json.dumps({"id": f"row-{i}", "prompt": f"{i:06}"}) + "\n" for i in range(rows))
            command = [options.rote, "batch", str(source), "-o", str(output), "-m", options.model, "-n", "2", "-q"]
            costs[rows] = measure(f"{rows:,} rows", command + options.flags)
            measure(f"{rows:,} rows, all kept", command + options.flags)
            with output.open("rb") as records:
                if sum(1 for _ in records) != rows:
                    raise SystemExit("the output does not have a record for each row")

    small, large = costs[SMALL], costs[LARGE]
    ratio, extra = large.seconds / small.seconds, large.megabytes - small.megabytes
    print(f"{ratio:.1f} times as long ({large.cpu_seconds / small.cpu_seconds:.1f} in CPU time), {extra:.1f} MB more")
    sys.exit(0 if ratio <= MOST_TIME_RATIO and extra < MOST_EXTRA_MEGABYTES else 1)


if __name__ == "__main__":
    main()
