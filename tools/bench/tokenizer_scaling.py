"""Measures how the CPU time of `rote tokenize` grows from 1 MB of one repeated character to 10 MB.

    python tools/bench/tokenizer_scaling.py ROTE tests/data/tokenizers/*/ [MODEL...]

Each model takes its turn through the characters, two by default, which keeps a run to a few minutes. It exits 1 if
10 MB take over 15 times as long, as the median of five rounds.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

CHARACTERS = ["a", " ", "\n", "0", "!", "\u00e9", "\u4e2d", "\u0301"]
SMALL, LARGE = 10**6, 10**7
MOST_RATIO = 15
ROUNDS = 5


def cpu_seconds(command: list[str], character: str, size: int) -> float:
    with tempfile.TemporaryFile() as text:
        text.write(character.encode() * (size // len(character.encode())))
        text.seek(0)
        with subprocess.Popen(command, stdin=text, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"rote exited with {os.waitstatus_to_exitcode(status)}")
    return usage.ru_utime + usage.ru_stime


def growth(command: list[str], character: str) -> float:
    # Small runs on both sides of the large one even out slow changes in the machine's load.
    before, large, after = (cpu_seconds(command, character, size) for size in (SMALL, LARGE, SMALL))
    return large / statistics.mean([before, after])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rote", help="the executable")
    parser.add_argument("models", nargs="+", type=Path, help="folders with a tokenizer, or GGUF files")
    parser.add_argument("--characters", type=int, default=2, help=f"for each model; {len(CHARACTERS)} is all of them")
    options = parser.parse_args()

    characters = itertools.cycle(CHARACTERS)
    worst = 0.0
    for model in options.models:
        command = [options.rote, "tokenize", "-m", str(model.absolute())]
        for character in itertools.islice(characters, options.characters):
            ratios = [growth(command, character) for _ in range(ROUNDS)]
            ratio = statistics.median(ratios)
            worst = max(worst, ratio)
            spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
            print(f"{model.name[:22]:<22} {character!a:<8} {ratio:4.1f} times ({spread})", flush=True)
    print(f"at worst {worst:.1f} times as long")
    sys.exit(0 if worst <= MOST_RATIO else 1)


if __name__ == "__main__":
    main()
