"""Runs a program under a time limit, and measures its wall time and memory."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

SAMPLE_SECONDS = 0.2


@dataclass(frozen=True)
class Finished:
    stdout: str
    stderr: str
    seconds: float
    peak_anonymous_bytes: int | None
    failure: str | None


def anonymous_bytes(pid: int) -> int | None:
    """Resident memory beyond mapped files. Some kernels report it only for each mapping."""
    for file, key in (("status", "RssAnon"), ("smaps", "Anonymous")):
        with contextlib.suppress(OSError):
            if sizes := re.findall(rf"^{key}:\s+(\d+) kB", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE):
                return 1024 * sum(map(int, sizes))
    return None


def run(command: list[str], timeout: float, environment: dict[str, str], watch_memory: bool = False) -> Finished:
    if timeout <= 0:
        return Finished("", "", 0, None, "no time was left")
    exited, timed_out = threading.Event(), threading.Event()
    samples: list[int] = []
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        start = time.monotonic()
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=environment, start_new_session=True
        )

        def kill_with_children() -> None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        # On a thread, because a wait with a timeout polls and would blur the wall time.
        def watch() -> None:
            while not exited.wait(SAMPLE_SECONDS):
                if watch_memory and (size := anonymous_bytes(process.pid)):
                    samples.append(size)
                if time.monotonic() - start > timeout:
                    timed_out.set()
                    kill_with_children()

        threading.Thread(target=watch, daemon=True).start()
        try:
            status = process.wait()
            seconds = time.monotonic() - start
        finally:
            exited.set()
            kill_with_children()
        out.seek(0)
        err.seek(0)
        stdout, stderr = out.read().decode(errors="replace"), err.read().decode(errors="replace")
    failure = None
    if status != 0:
        cause = f"stopped after {timeout:.0f} s" if timed_out.is_set() else f"exit status {status}"
        failure = f"{cause}: {' '.join(stderr.split())[-400:]}"
    return Finished(stdout, stderr, seconds, max(samples, default=None), failure)
