"""Runs rote beside llama.cpp and PyTorch on one device, and prints the table of ratios as Markdown.

    python -m tools.bench.peers ROTE --llama-cpp BIN_DIR --device cuda --json results.json

It needs NumPy and, on a GPU, PyTorch and 75 GB for the models. Rates are tokens per second. A ratio above 1 means that
rote is faster. It exits 1 if a row could not be measured.
"""

import argparse
import json
import math
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from tools.bench.engines import Engines, Measurement, NotMeasured
from tools.bench.random_gguf import SHAPES, write_gguf
from tools.bench.rows import LLAMA_CPP, ROWS, TORCH, Row

SCRATCH_BYTES = {"cuda": 78e9, "cpu": 6e9}
HEADER = "| Work | rote | Best peer measured | Ratio | Target | Met | Share of ceiling |\n|---|--:|--:|--:|--:|---|--:|"

Record = dict[str, Any]


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def attempt(measure: Callable[[], Measurement]) -> Measurement:
    try:
        return measure()
    except (NotMeasured, OSError, LookupError, ValueError, ArithmeticError) as error:
        return {"error": str(error) if isinstance(error, NotMeasured) else repr(error)}


def model_path(folder: Path, row: Row) -> Path:
    return folder / f"{row.shape}-{row.weights}.gguf"


def warm_peer(engines: Engines, row: Row, folder: Path) -> Measurement:
    """Fills the peer's cache of compiled kernels. A two-layer model needs the same kernels, and is ready at once."""
    shape = {**SHAPES[row.shape], "layers": 2, "vocab": 8192}
    if row.peer == TORCH:
        return engines.torch({row: shape})[row]
    model = folder / f"warm-{row.name}.gguf"
    write_gguf(shape, row.weights, model)
    return engines.llama_cpp(row, model)


def write_model(row: Row, path: Path) -> Measurement:
    write_gguf(SHAPES[row.shape], row.weights, path)
    return {}


def prepare(engines: Engines, rows: list[Row], folder: Path) -> None:
    """Does everything that need not be timed, side by side."""
    jobs = {
        f"writing {model_path(folder, row).name}": partial(write_model, row, model_path(folder, row)) for row in rows
    }
    if engines.device == "cuda":
        jobs |= {
            f"warming {row.peer} for {row.name}": partial(warm_peer, engines, row, folder) for row in rows if row.peer
        }
    with ThreadPoolExecutor(len(jobs)) as pool:
        for name, outcome in zip(jobs, pool.map(attempt, jobs.values()), strict=True):
            if "error" in outcome:
                log(f"{name} failed: {outcome['error']}")


def compare(row: Row, device: str, rote: Measurement, peer: Measurement) -> Record:
    ratio = share = None
    if "value" in rote and "value" in peer:
        ratio = peer["value"] / rote["value"] if row.work == "start" else rote["value"] / peer["value"]
    if "ceiling" in rote:
        share = rote["value"] / rote["ceiling"]
    score = ratio if row.peer else share
    return {
        "name": row.name,
        "work": row.describe(device),
        "peer_name": row.peer,
        "ratio": ratio,
        "share_of_ceiling": share,
        "target": row.target,
        "met": None if score is None else score >= row.target,
        "rote": rote,
        "peer": peer,
    }


def table_line(row: Row, record: Record) -> str:
    def figure(measurement: Measurement) -> str:
        if (value := measurement.get("value")) is None:
            return "not measured"
        return f"{value:.2f} s" if row.work == "start" else f"{value:,.{0 if value >= 100 else 1}f}"

    cells = [
        record["work"],
        figure(record["rote"]),
        f"{row.peer} {figure(record['peer'])}" if row.peer else "",
        "" if record["ratio"] is None else f"{record['ratio']:.2f}×",
        f"{row.target:g}×" if row.peer else f"{row.target:.0%} of ceiling",
        {True: "yes", False: "no", None: "not measured"}[record["met"]],
        "" if record["share_of_ceiling"] is None else f"{record['share_of_ceiling']:.0%}",
    ]
    return f"| {' | '.join(cells)} |"


def measure_rows(engines: Engines, rows: list[Row], folder: Path, json_path: Path) -> list[Record]:
    torch_shapes = {row: SHAPES[row.shape] for row in rows if row.peer == TORCH}
    peers = engines.torch(torch_shapes) if torch_shapes else {}
    records = []
    print(HEADER, flush=True)
    for row in rows:
        start, model = time.monotonic(), model_path(folder, row)
        rote = attempt(partial(engines.rote, row, model))
        peer = attempt(partial(engines.llama_cpp, row, model)) if row.peer == LLAMA_CPP else peers.get(row, {})
        records.append({**compare(row, engines.device, rote, peer), "seconds": time.monotonic() - start})
        print(table_line(row, records[-1]), flush=True)
        json_path.write_text(json.dumps({"about": engines.about, "rows": records}, indent=2) + "\n")
        for engine, measurement in (("rote", rote), (row.peer, peer)):
            if "error" in measurement:
                log(f"{row.name}: {engine}: {measurement['error']}")
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rote", type=Path, help="the executable")
    parser.add_argument("--llama-cpp", type=Path, required=True, metavar="BIN_DIR", help="the folder of llama-bench")
    parser.add_argument("--llama-cpp-version", metavar="TEXT", help="for packaged builds, which misreport their own")
    parser.add_argument("--device", choices=ROWS, required=True)
    parser.add_argument("--only", nargs="+", metavar="ROW", help="rows to run, such as decode-llama-8b-q8_0")
    parser.add_argument(
        "--json", type=Path, required=True, metavar="FILE", help="the results, rewritten after each row"
    )
    parser.add_argument("--time-limit", type=float, default=math.inf, metavar="SECONDS", help="give up on what is left")
    options = parser.parse_args()
    known = {row.name: row for row in ROWS[options.device]}
    if unknown := set(options.only or []) - set(known):
        parser.error(f"no row is called {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    rows = [row for name, row in known.items() if not options.only or name in options.only]
    if not options.json.parent.is_dir():
        parser.error(f"{options.json.parent} is not a folder")

    start = time.monotonic()
    engines = Engines(options.rote.resolve(), options.llama_cpp.resolve(), options.device, start + options.time_limit)
    if options.llama_cpp_version:
        engines.about["llama.cpp"] = options.llama_cpp_version
    in_memory = Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > SCRATCH_BYTES[options.device]
    with tempfile.TemporaryDirectory(dir="/dev/shm" if in_memory else None) as folder:
        prepare(engines, rows, Path(folder))
        log(f"prepared {folder} in {time.monotonic() - start:.0f} s")
        records = measure_rows(engines, rows, Path(folder), options.json)
    print("\n" + "; ".join(f"{name}: {value}" for name, value in sorted(engines.about.items())) + ".")
    sys.exit(1 if any(record["met"] is None for record in records) else 0)


if __name__ == "__main__":
    main()
