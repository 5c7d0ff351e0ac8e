"""A running `rote batch -`, which answers rows in the order that they were sent."""

import base64
import contextlib
import json
import logging
import os
import subprocess
import threading
from collections import deque
from concurrent.futures import Future
from pathlib import Path
from typing import Any

EXECUTABLE = Path(__file__).parent / "bin/rote"
LOG = logging.getLogger("rote")
Record = dict[str, Any]


class RoteError(Exception):
    """rote has ended, or a request failed. `record` is that request's error record."""

    def __init__(self, message: str, record: Record | None = None) -> None:
        super().__init__(message)
        self.record = record


def as_json(value: Any) -> Any:
    """For what JSON has no type for: a picture's bytes, NumPy's values, paths and dates."""
    if isinstance(value, bytes):
        return "data:;base64," + base64.b64encode(value).decode()
    return value.tolist() if hasattr(value, "tolist") else str(value)


class Child:
    def __init__(self, flags: list[str]) -> None:
        pipe = subprocess.PIPE
        # In a session of its own, Ctrl-C reaches only Python. If Python dies, the closed pipes end it.
        self.process = subprocess.Popen(
            [os.fspath(EXECUTABLE), "batch", "-", *flags], stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        self.waiting: deque[tuple[Future[list[Record]], Any]] = deque()
        self.sending = threading.Lock()
        self.last_error = ""
        self.ending: str | None = None
        self.logging = threading.Thread(target=self.pass_on_logs, daemon=True)
        self.reading = threading.Thread(target=self.read_records, daemon=True)
        self.logging.start()
        self.reading.start()

    def send(self, row: Record) -> Future[list[Record]]:
        """The row's records, one for each sample."""
        assert self.process.stdin
        line = json.dumps(row, default=as_json).encode() + b"\n"
        future: Future[list[Record]] = Future()
        with self.sending, contextlib.suppress(BrokenPipeError):
            if self.ending:
                raise RoteError(self.ending)
            self.waiting.append((future, row.get("n")))
            self.process.stdin.write(line)
            self.process.stdin.flush()
        return future

    def close(self) -> None:
        self.process.kill()
        self.reading.join()

    def read_records(self) -> None:
        assert self.process.stdout and self.process.stdin
        records: list[Record] = []
        for line in self.process.stdout:
            if not line.endswith(b"\n"):
                break
            records.append(json.loads(line))
            if "sample" not in records[-1] or len(records) == self.waiting[0][1]:
                self.waiting.popleft()[0].set_result(records)
                records = []
        self.logging.join()
        self.process.stdout.close()
        with self.sending, contextlib.suppress(BrokenPipeError):
            self.ending = self.last_error or f"rote was stopped, with status {self.process.wait()}"
            for future, _ in self.waiting:
                future.set_exception(RoteError(self.ending))
            self.process.stdin.close()
        self.process.wait()

    def pass_on_logs(self) -> None:
        assert self.process.stderr
        with self.process.stderr as lines:
            for line in lines:
                message = line.decode(errors="replace").rstrip().removeprefix("rote: ")
                if message.startswith("error: "):
                    self.last_error = message.removeprefix("error: ")
                # Its line numbers mean nothing to the caller, who gets failed rows as records.
                elif not message.startswith("warning: line "):
                    LOG.log(logging.WARNING if message.startswith("warning: ") else logging.INFO, message)
