#!/usr/bin/env python3
"""Runs `rote batch` in shards on a Ray cluster, or joins shards that another scheduler ran. See docs/cluster.md."""

import argparse
import ctypes
import fcntl
import itertools
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

EXIT_DONE, EXIT_SOME_FAILED, EXIT_BAD_INPUT, EXIT_FAILED = range(4)
PR_SET_PDEATHSIG = 1
LOCK_PATIENCE_SECONDS = 60
OTHER_FORMATS = {".csv", ".tsv", ".json", ".xlsx", ".xls", ".parquet", ".arrow", ".feather", ".gz", ".zst", ".zip"}


class Failure(Exception):
    def __init__(self, message: str, exit_code: int = EXIT_BAD_INPUT):
        super().__init__(message)
        self.exit_code = exit_code


def shard_paths(output: Path, count: int) -> list[Path]:
    return [Path(f"{output}.shard-{index}-of-{count}") for index in range(count)]


def read_rows(path: Path) -> Iterator[tuple[bytes, bool]]:
    """Each input row's records, which are several for a row with samples, and whether any is an error."""
    records: list[bytes] = []
    failed = False
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                record = json.loads(line)
            except ValueError:
                record = None
            if not isinstance(record, dict) or "id" not in record or not line.endswith(b"\n"):
                raise Failure(f"line {number} of {path} is not a result of rote batch; run that shard again")
            if records and not record.get("sample"):
                yield b"".join(records), failed
                records, failed = [], False
            records.append(line)
            failed |= record.get("error") is not None
    if records:
        yield b"".join(records), failed


def results_in(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each line that is not an error record, after what tells it from other results."""
    with path.open("rb") as file:
        for line in file:
            try:
                record = json.loads(line)
            except ValueError:
                record = None
            if not isinstance(record, dict) or not record.keys() & {"request_hash", "error"}:
                yield hash(line), line
            elif record.get("error") is None:
                yield hash((str(record.get("custom_id", record.get("id"))), str(record.get("request_hash")))), line


def keep_dropped(earlier: Path, draft: Path) -> None:
    """Adds the results that the new file lacks to OUT.dropped, as rote does."""
    kept = {key for key, _ in results_in(draft)}
    lines = (line for key, line in results_in(earlier) if key not in kept and line.strip())
    if (first := next(lines, None)) is None:
        return
    path, mode = f"{earlier}.dropped", earlier.stat().st_mode & 0o666 | 0o600
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, mode)) as file:
        file.writelines(line.rstrip(b"\n") + b"\n" for line in itertools.chain([first], lines))
        file.flush()
        os.fsync(file.fileno())
    print(f"what only the earlier {earlier.name} held was added to {path}", file=sys.stderr)


def join(output: Path, count: int) -> int:
    """Deals the shards' rows back into input order. The shards stay, so that running them again repairs the job."""
    paths = shard_paths(output, count)
    for path in paths:
        if not path.exists() or Path(f"{path}.partial").exists():
            raise Failure(f"{path} is not finished; run that shard again")
    target = output.resolve()
    if target.exists() and not target.is_file():
        raise Failure(f"{output} is not a regular file")
    draft = Path(f"{target}.{os.getpid()}.tmp")
    failures = 0
    try:
        with draft.open("wb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            shards = [read_rows(path) for path in paths]
            for index in itertools.cycle(range(count)):
                if (row := next(shards[index], None)) is None:
                    break
                file.write(row[0])
                failures += row[1]
            for path, shard in zip(paths, shards, strict=True):
                if next(shard, None) is not None:
                    raise Failure(f"{path} has too many rows for {paths[index]}; run all shards on the same input")
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            keep_dropped(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    print(f"joined {count} shards into {output}; {failures} rows failed", file=sys.stderr)
    return EXIT_SOME_FAILED if failures else EXIT_DONE


def wait_for_lock(journal: Path) -> None:
    """A lost task's rote may still be giving back its memory. If the lock stays, the new rote reports it."""
    for _ in range(LOCK_PATIENCE_SECONDS * 10):
        try:
            with journal.open("r+b") as file:
                return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.1)
        except OSError:
            return


def run_shard(command: list[str], output: Path, folder: Path) -> int:
    """The Ray task. It raises ChildProcessError if a signal ended rote."""
    worker, prctl = os.getpid(), ctypes.CDLL(None).prctl

    def die_with_worker() -> None:
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != worker:
            os._exit(EXIT_FAILED)

    wait_for_lock(Path(f"{output}.partial"))
    exit_code = subprocess.call(command, cwd=folder, stdin=subprocess.DEVNULL, preexec_fn=die_with_worker)
    if not EXIT_DONE <= exit_code <= EXIT_FAILED:
        raise ChildProcessError(f"rote was interrupted, with status {exit_code}")
    return exit_code


def check_job(source: Path, output: Path, flags: list[str]) -> None:
    if not source.is_file():
        raise Failure(f"{source} is not a file that the workers can read")
    if output.exists() and output.samefile(source):
        raise Failure(f"{output} is the input; choose another output")
    words = [word for flag in flags for word in (flag.split("=", 1) if flag.startswith("--") else [flag])]
    if ("--seed", "random") in itertools.pairwise(words):
        raise Failure("with --seed random each shard would draw its own; give a number")
    for flag in {"--shard", "-o", "--output"}.intersection(words):
        raise Failure(f"{flag} is set for each shard; remove it from rote's flags")


def run_with_retries(start: Callable[[int], Any], count: int, retries: int) -> list[int]:
    """Each shard's exit code. Ray's own retries would not do: it does not count those of a task killed for memory."""
    import ray

    exit_codes = [EXIT_FAILED] * count
    running = {start(index): (index, retries) for index in range(count)}
    while running:
        [ended], _ = ray.wait(list(running))
        index, retries_left = running.pop(ended)
        try:
            exit_codes[index] = ray.get(ended)
        except ray.exceptions.RayError as error:
            print(f"shard {index}, with {retries_left} retries left: {error}", file=sys.stderr)
            if retries_left > 0:
                running[start(index)] = (index, retries_left - 1)
    return exit_codes


def run(options: argparse.Namespace, flags: list[str]) -> int:
    check_job(options.input, options.output, flags)
    import ray  # Only here, so that joining needs nothing installed.

    ray.init(address=options.address, logging_level=logging.WARNING)
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if not cores:
        raise Failure("the Ray cluster has no node with a CPU to run tasks on", EXIT_FAILED)
    count = options.shards or gpus or len(cores)
    threads = 1 if gpus else max(1, min(min(cores), sum(cores) // count))
    paths = shard_paths(options.output.absolute(), count)
    if options.output.exists() and not all(path.exists() for path in paths) and "--overwrite" not in flags:
        raise Failure(f"{options.output} was not joined from {count} shards; add --overwrite to rote's flags")

    # Later flags win, so the user's come last.
    usual = ["--device", "cuda"] if gpus else ["--threads", str(threads)]
    usual += ["--model", model] if (model := os.environ.get("ROTE_MODEL")) else []
    batch = [options.rote, "batch", str(options.input.absolute()), *usual, *flags]
    task = ray.remote(run_shard).options(num_cpus=threads, num_gpus=min(gpus, 1), max_retries=0)

    def start(index: int) -> Any:
        return task.remote([*batch, "--shard", f"{index}/{count}", "-o", str(paths[index])], paths[index], Path.cwd())

    exit_codes = run_with_retries(start, count, options.retries)
    if unfinished := [str(index) for index, code in enumerate(exit_codes) if code > EXIT_SOME_FAILED]:
        raise Failure(
            f"these shards did not finish: {', '.join(unfinished)}; the same command resumes", max(exit_codes)
        )
    return join(options.output, count)


def count_from(lowest: int, text: str) -> int:
    if not text.isdecimal() or int(text) < lowest:
        raise argparse.ArgumentTypeError(f"expected an integer from {lowest}")
    return int(text)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    runner = commands.add_parser("run", help="run the shards and join them", epilog="Flags after -- go to rote batch.")
    runner.add_argument("input", type=Path)
    runner.add_argument("--address", default="auto", help="the Ray cluster (default: the one this machine is in)")
    runner.add_argument("--rote", default=str(Path(__file__).resolve().parents[2] / "bazel-bin/rote"), help="its path")
    runner.add_argument("--retries", type=lambda text: count_from(0, text), default=3, help="for each shard")
    joiner = commands.add_parser("join", help="join OUTPUT.shard-I-of-N into OUTPUT")
    for command in (runner, joiner):
        command.add_argument("-o", "--output", type=Path, required=True)
        command.add_argument("--shards", type=lambda text: count_from(1, text), required=command is joiner, metavar="N")
    split = arguments.index("--") if "--" in arguments and arguments[0] == "run" else len(arguments)
    options = parser.parse_args(arguments[:split])
    try:
        if options.output.suffix.lower() in OTHER_FORMATS:
            raise Failure(f"results are JSON Lines; name the output {options.output.with_suffix('.jsonl')}")
        return (
            run(options, arguments[split + 1 :]) if options.command == "run" else join(options.output, options.shards)
        )
    except (Failure, OSError, ImportError) as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code if isinstance(error, Failure) else EXIT_FAILED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
