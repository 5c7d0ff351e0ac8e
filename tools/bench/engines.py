"""Measures one row with rote, llama.cpp or PyTorch: tokens per second, or seconds for a `start` row."""

import json
import os
import re
import shlex
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tools.bench.layouts import Shape
from tools.bench.process import Finished, run
from tools.bench.rows import DEPTH, LONG_DEPTH, PROMPT, Row

CPU_THREADS = 2
STARTS = 2  # The faster one counts.
TIMEOUT_SECONDS = {"cuda": 70, "cpu": 600}

Measurement = dict[str, Any]  # `value`, `command`, and whatever else the engine reports.


class NotMeasured(Exception):
    pass


def name_values(text: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+): (.*)$", text, re.MULTILINE))


def json_lines(text: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in text.splitlines() if line.startswith("{") and line.endswith("}")]


@dataclass
class Engines:
    rote_path: Path
    llama_cpp_folder: Path
    device: str
    deadline: float  # On time.monotonic's clock.
    about: dict[str, str] = field(default_factory=dict)  # The device's name and the versions, as they become known.

    def try_run(self, command: list[str]) -> Finished:
        # The driver's default cache is too small for the code that it compiles from llama.cpp's PTX.
        environment = {**os.environ, "CUDA_CACHE_MAXSIZE": "4000000000"}
        timeout = min(TIMEOUT_SECONDS[self.device], self.deadline - time.monotonic())
        return run(command, timeout, environment)

    def run(self, command: list[str]) -> Finished:
        finished = self.try_run(command)
        if finished.failure:
            raise NotMeasured(finished.failure)
        return finished

    def start_time(self, command: list[str]) -> Measurement:
        seconds = [self.run(command).seconds for _ in range(STARTS)]
        return {"value": min(seconds), "runs": seconds, "command": shlex.join(command)}

    def rote(self, row: Row, model: Path) -> Measurement:
        rote, flags = str(self.rote_path), ["-m", str(model), "--device", self.device]
        if "rote" not in self.about:
            self.about["rote"] = self.run([rote, "--version"]).stdout.removeprefix("rote").strip()
        if self.device == "cpu":
            flags += ["--threads", str(CPU_THREADS)]
        if row.work == "start":
            return self.start_time([rote, "run", *flags, "--token-ids", "1", "-n", "1", "--json"])
        # The command always times a prompt too, so other rows keep it short.
        flags += ["--prompt", str(PROMPT[self.device] if row.work == "prefill" else 16)]
        flags += ["--depth", str(LONG_DEPTH if row.work == "long" else DEPTH)]
        command = [rote, "bench", *flags, "--batch", str(row.sequences)]
        report = name_values(self.run(command).stdout)
        self.about["device"] = report["device_name"]
        rate = "decode" if row.work == "long" else row.work
        ceiling = {"ceiling": float(report[f"{rate}_ceiling"])} if self.device == "cuda" else {}
        return {
            "value": float(report[f"{rate}_tokens_per_second"]),
            "command": shlex.join(command),
            "report": report,
        } | ceiling

    def llama_cpp(self, row: Row, model: Path) -> Measurement:
        if row.work == "batch":
            return self.llama_cpp_batched(row.sequences, model)
        command = [str(self.llama_cpp_folder / "llama-bench"), "-m", str(model)]
        if row.work == "start":
            return self.start_time([*command, "-fa", "1", "-p", "0", "-n", "1", "-r", "1", "--no-warmup"])
        prompt = str(PROMPT[self.device])
        if self.device == "cuda":
            command += ["-fa", "1", "-ub", prompt]
            decode = ["-p", "0", "-n", str(DEPTH)]
        else:  # Flash attention is not always the faster on a CPU, so the better of the two counts.
            command += ["-fa", "0,1", "-ngl", "0", "-t", str(CPU_THREADS)]
            decode = ["-p", "0", "-n", "64", "-d", str(DEPTH - 32)]
        command += [*(["-p", prompt, "-n", "0"] if row.work == "prefill" else decode), "-r", "3", "-o", "jsonl"]
        best = max(json_lines(self.run(command).stdout), key=lambda test: test["avg_ts"])
        if self.device == "cuda" and not best["gpu_info"]:
            raise NotMeasured("it found no GPU")
        self.about.setdefault("llama.cpp", f"build {best['build_number']} ({best['build_commit']})")
        if self.device == "cpu":
            self.about["processor"] = f"{best['cpu_info']}, {CPU_THREADS} threads"
        return {"value": best["avg_ts"], "command": shlex.join(command), "report": best}

    def llama_cpp_batched(self, sequences: int, model: Path) -> Measurement:
        command = [str(self.llama_cpp_folder / "llama-batched-bench"), "-m", str(model), "-ngl", "99", "-fa", "on"]
        command += ["-c", str(sequences * (DEPTH + 64)), "-b", "2048", "-ub", "2048"]
        command += ["-npp", str(DEPTH - 32), "-ntg", "64", "-npl", f"{sequences},{sequences}"]
        command += ["--output-format", "jsonl"]
        _warm_up, test = json_lines(self.run(command).stdout)
        return {"value": test["speed_tg"], "command": shlex.join(command), "report": test}

    def torch(self, shapes: dict[Row, Shape]) -> dict[Row, Measurement]:
        """Runs all the rows in one process, as importing PyTorch is slow. A row that failed has only an `error`."""
        command = [sys.executable, str(Path(__file__).with_name("torch_peer.py"))]
        for row, shape in shapes.items():
            sequences, tokens = row.sequences, PROMPT[self.device] if row.work == "prefill" else 1
            command.append(json.dumps({"name": row.name, "shape": shape, "sequences": sequences, "tokens": tokens}))
        finished = self.try_run(command)
        results = {}
        for result in json_lines(finished.stdout):
            self.about["PyTorch"] = result.pop("version")
            results[result.pop("name")] = result
        return {row: results.get(row.name, {"error": finished.failure}) for row in shapes}
