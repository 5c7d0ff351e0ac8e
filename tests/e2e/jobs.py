"""A batch job's files and command, for the tests of `rote batch`."""

import json
import subprocess
import time

TIMEOUT_SECONDS = 120


def lines(rows):
    """JSON Lines. A row that is a string is written as it is."""
    return "".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows)


def parse(text):
    return [json.loads(line) for line in text.split("\n") if line]


def prompts(count, **fields):
    return [{"id": f"r{index}", "prompt": f"Say {index}."} | fields for index in range(count)]


def openai_row(name, url, **body):
    return {"custom_id": name, "method": "POST", "url": url, "body": {"model": "any"} | body}


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


class Job:
    def __init__(self, rote, model, folder, rows, *flags):
        self.rote = rote
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.journal, self.dropped = folder / "out.jsonl.partial", folder / "out.jsonl.dropped"
        self.flags = ["-m", model, "--threads", 1, "-n", 6, "--temperature", 1, *flags]
        self.write(rows)

    def write(self, rows):
        self.input.write_text(lines(rows))

    def arguments(self, *flags):
        return ["batch", self.input, "-o", self.output, *self.flags, *flags]

    def run(self, *flags, **options):
        return self.rote(*self.arguments("--stats", *flags), **options)

    def counts(self, *flags, **options):
        """Runs, and returns how many records were generated, were kept and failed."""
        stats = self.run(*flags, **options).stats()
        return tuple(int(stats[f"{kind}_records"]) for kind in ("generated", "kept", "failed"))

    def start_on_stdin(self, rows, *flags):
        """The process, once it has journalled these rows and waits for more."""
        process = self.rote.start("batch", "-", "-o", self.output, *self.flags, *flags, stdin=subprocess.PIPE)
        process.stdin.write(lines(rows).encode())
        process.stdin.flush()
        wait_until(lambda: len(self.journalled()) == len(rows) or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()
        return process

    def leave_journal(self, rows, *flags):
        with self.start_on_stdin(rows, *flags) as process:
            process.kill()

    def stream(self, *flags, **options):
        """What a fresh run without -o prints."""
        return self.rote("batch", self.input, *self.flags, *flags, **options).stdout

    def text(self):
        return self.output.read_bytes().decode()

    def records(self):
        return parse(self.text())

    def journalled(self):
        """The journal's whole records."""
        whole = self.journal.read_bytes().split(b"\n")[:-1] if self.journal.exists() else []
        return [line for line in whole if line.startswith(b'{"id":')]
