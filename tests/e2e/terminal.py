"""Runs rote with a pseudo-terminal as all three of its streams."""

import fcntl
import os
import pty
import select
import termios
from pathlib import Path

from jobs import wait_until

TIMEOUT_SECONDS = 60


class Terminal:
    def __init__(self, rote, *args, env=None):
        self.descriptor, child = pty.openpty()
        self.unread = b""
        self.process = rote.start(
            *args,
            env={"TERM": "xterm"} | (env or {}),
            stdin=child,
            stdout=child,
            stderr=child,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),  # So that Ctrl-C sends a signal.
        )
        os.close(child)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.descriptor)

    def type(self, keys):
        os.write(self.descriptor, keys.encode())

    def is_editing(self):
        return not termios.tcgetattr(self.descriptor)[3] & termios.ICANON

    def read_until(self, text):
        """What the terminal got, up to the end of `text`."""
        while text.encode() not in self.unread:
            assert self._read(), f"{text!r} is not in {self.unread[-1000:]!r}"
        before, found, self.unread = self.unread.partition(text.encode())
        return (before + found).decode()

    def read_prompt(self):
        """Reads up to chat's next prompt, and waits until its line editor reads keys."""
        shown = self.read_until("\n> ")
        wait_until(self.is_editing)
        return shown

    def wait_until_asleep(self):
        """libedit notices Ctrl-C only if it comes during its read, not between an echo and the read."""
        stat = Path(f"/proc/{self.process.pid}/stat")
        wait_until(lambda: stat.read_text().rpartition(") ")[2].startswith("S"))

    def finish(self):
        """The exit code and the rest of the output."""
        while self._read():
            pass
        return self.process.wait(TIMEOUT_SECONDS), self.unread.decode()

    def _read(self):
        assert select.select([self.descriptor], [], [], TIMEOUT_SECONDS)[0], self.unread[-1000:]
        try:
            block = os.read(self.descriptor, 1 << 16)
        except OSError:  # The other end has closed.
            return False
        self.unread += block
        return bool(block)
