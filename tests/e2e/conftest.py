"""Fixtures for tests of the executable.

ROTE_BIN names the executable, ROTE_TEST_DEVICE the device that models run on, and ROTE_DEFAULT_MODEL_DIR the default
model's folder. The tests need only pytest and numpy, and no network.
"""

import contextlib
import os
import resource
import shutil
import subprocess
from dataclasses import dataclass
from json import loads
from pathlib import Path

import pytest
from jobs import Job
from servers import Server

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT / "tests/data/models"
COMMANDS_WITH_DEVICE = {"run", "chat", "batch", "bench", "check", "score", "serve"}
TIMEOUT_SECONDS = 600
MEMORY_CAP_BYTES = 2 * 10**9


@dataclass
class Outcome:
    returncode: int
    stdout: str
    stderr: str

    def json(self):
        return loads(self.stdout)

    def stats(self):
        """The `name: value` lines that --stats printed; of several turns, the last."""
        return dict(line.split(": ", 1) for line in self.stderr.splitlines() if not line.startswith("rote: "))


class Rote:
    """Runs the executable on the device under test, away from the user's own settings and cache."""

    def __init__(self, executable, device, home):
        self.executable = executable
        self.device = device
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("HF_", "ROTE_MODEL", "ROTE_API_KEY"))
        }
        self.env |= {"HF_HOME": str(home), "HF_HUB_OFFLINE": "1"}

    def command(self, *args):
        args = [arg if isinstance(arg, bytes) else str(arg) for arg in args]
        if args and args[0] in COMMANDS_WITH_DEVICE and "--device" not in args:
            args[1:1] = ["--device", self.device]
        return [str(self.executable), *args]

    def start(self, *args, env=None, **options):
        """A running process with byte pipes. In `env`, None unsets a variable."""
        env = {name: str(value) for name, value in (self.env | (env or {})).items() if value is not None}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(self.command(*args), env=env, **(streams | options))

    def __call__(self, *args, input=None, code=0, **options):
        """Runs to the end, with text or bytes on stdin, and checks the exit code unless `code` is None."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*args, **options) as process:
            try:
                streams = process.communicate(input.encode() if isinstance(input, str) else input, TIMEOUT_SECONDS)
            finally:
                process.kill()
        outcome = Outcome(process.returncode, *((stream or b"").decode() for stream in streams))
        assert code is None or outcome.returncode == code, outcome
        return outcome

    def error(self, *args, code, **options):
        """The one line that a failure prints, with nothing on stdout."""
        outcome = self(*args, code=code, **options)
        assert outcome.stdout == ""
        assert outcome.stderr.startswith("rote: error: ") and outcome.stderr.count("\n") == 1, outcome.stderr
        return outcome.stderr

    def refusal(self, *args, code, **options):
        """As `error`, for input past a limit: on the CPU, and with 2 GB of address space."""

        def cap_memory():
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))

        if args[0] in COMMANDS_WITH_DEVICE:
            args = (args[0], "--device", "cpu", "--threads", 2, *args[1:])
        # A sanitizer reserves terabytes of address space.
        cap = None if os.environ.get("ROTE_BIN_IS_SANITIZED") else cap_memory
        message = self.error(*args, code=code, preexec_fn=cap, **options)
        assert "out of memory" not in message and "bad_alloc" not in message, message
        return message


@pytest.fixture(scope="session")
def device():
    return os.environ.get("ROTE_TEST_DEVICE") or "cpu"


@pytest.fixture(scope="session")
def rote(device, tmp_path_factory):
    executable = Path(os.environ.get("ROTE_BIN") or ROOT / "bazel-bin/rote").resolve()
    assert executable.is_file(), f"{executable} is missing; build //:rote or set ROTE_BIN"
    return Rote(executable, device, tmp_path_factory.mktemp("hf_home"))


@pytest.fixture(scope="session")
def tiny_llama():
    """Random weights, with a tokenizer and a chat template."""
    return MODELS / "tiny-llama"


@pytest.fixture(scope="session")
def tiny_llama_odd():
    """Random weights of odd sizes, with no tokenizer."""
    return MODELS / "tiny-llama-odd"


@pytest.fixture
def model_copy(tiny_llama, tmp_path):
    """A tiny-llama that the test may change."""
    return Path(shutil.copytree(tiny_llama, tmp_path / "model", copy_function=shutil.copyfile))


@pytest.fixture(scope="session")
def default_model():
    folder = os.environ.get("ROTE_DEFAULT_MODEL_DIR")
    if not folder:
        pytest.skip("ROTE_DEFAULT_MODEL_DIR is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def outside():
    folder = os.environ.get("ROTE_OUTSIDE_DATA")
    if not folder:
        pytest.skip("ROTE_OUTSIDE_DATA is not set")
    return Path(folder)


@pytest.fixture
def make_job(rote, tiny_llama, tmp_path):
    return lambda rows, *flags, model=tiny_llama: Job(rote, model, tmp_path, rows, *flags)


@pytest.fixture
def serve(rote, tiny_llama):
    with contextlib.ExitStack() as servers:
        yield lambda *flags, model=tiny_llama, **options: servers.enter_context(
            contextlib.closing(Server(rote, model, *flags, **options))
        )
