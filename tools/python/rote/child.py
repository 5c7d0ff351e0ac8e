"""A running `rote batch -`, whose records find their rows by number."""

import contextlib
import json
import logging
import os
import subprocess
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from .values import as_json

EXECUTABLE = Path(__file__).parent / "bin/rote"
LOG = logging.getLogger("rote")
Record = dict[str, Any]


class RoteError(Exception):
    """rote has ended, or a request failed. `record` is that request's error record."""

    def __init__(self, message: str, record: Record | None = None) -> None:
        super().__init__(message)
        self.record = record


class Child:
    def __init__(self, flags: list[str]) -> None:
        pipe = subprocess.PIPE
        # In a session of its own, Ctrl-C reaches only Python. If Python dies, the closed pipes end it.
        command = [os.fspath(EXECUTABLE), "batch", "-", "--unordered", "--image-column", "", *flags]
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        self.owner = os.getpid()
        self.rows_sent = 0
        self.waiting: dict[int, tuple[Future[list[Record]], Any, list[Record]]] = {}
        self.sending = threading.Lock()
        self.last_error = ""
        self.ending: str | None = None
        self.logging = threading.Thread(target=self.pass_on_logs, daemon=True)
        self.reading = threading.Thread(target=self.read_records, daemon=True)
        self.logging.start()
        self.reading.start()

    def send(self, row: Record) -> Future[list[Record]]:
        """The records of a row that has no id, one for each sample."""
        assert self.process.stdin
        if os.getpid() != self.owner:
            raise RoteError("an engine cannot be used after a fork; share it between threads, or start another")
        line = json.dumps(row, default=as_json).encode() + b"\n"
        future: Future[list[Record]] = Future()
        with self.sending, contextlib.suppress(BrokenPipeError):
            if self.ending:
                raise RoteError(self.ending)
            self.rows_sent += 1
            self.waiting[self.rows_sent] = (future, row.get("n"), [])
            self.process.stdin.write(line)
            self.process.stdin.flush()
        return future

    def close(self, reason: str) -> None:
        self.last_error = reason
        self.process.kill()
        self.reading.join()

    def read_records(self) -> None:
        assert self.process.stdout and self.process.stdin
        for line in self.process.stdout:
            if not line.endswith(b"\n"):
                break
            record = json.loads(line)
            number = record.pop("id")
            future, samples, records = self.waiting[number]
            records.append(record)
            if "sample" not in record or len(records) == samples:
                del self.waiting[number]
                future.set_result(sorted(records, key=lambda each: each.get("sample", 0)))
        self.logging.join()
        self.process.stdout.close()
        with self.sending, contextlib.suppress(BrokenPipeError):
            self.ending = self.last_error or f"rote was stopped, with status {self.process.wait()}"
            for future, _, _ in self.waiting.values():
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
