"""tools/install, tools/release and Bash completion."""

import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def script(rote):
    if rote.device != "cpu" or rote.executable != (ROOT / "bazel-bin/rote").resolve():
        pytest.skip("these scripts package the checkout's ordinary build")
    env = {"ROTE_CUDA_ARCHS": ""} | os.environ  # Or the release would compile for every card.
    return lambda name, *args, cwd=None: subprocess.run(
        [ROOT / "tools" / name, *args], capture_output=True, text=True, cwd=cwd, env=env
    )


def expect_to_stand_alone(executable, rote, model):
    arguments = ["run", "-m", model, "--device", "cpu", "-n", "8", "Hi"]
    answer = subprocess.run([executable, *arguments], capture_output=True, cwd="/", env={}, check=True).stdout
    assert answer.decode() == rote(*arguments).stdout
    libraries = subprocess.run(["ldd", executable.resolve()], capture_output=True, text=True, check=True).stdout
    paths = [Path(path).resolve() for path in re.findall(r"(/.*) \(0x", libraries)]
    from_host = {path.name.split(".so")[0] for path in paths if executable.resolve().parents[1] not in path.parents}
    assert {name for name in from_host if not name.startswith("ld-")} <= {"libc", "libm", "libstdc++", "libgcc_s"}


def test_install_and_install_again(script, rote, tiny_llama, tmp_path):
    prefix = tmp_path / "my prefix"
    for flags in (["--prefix", "my prefix"], [f"--prefix={prefix}"]):
        outcome = script("install", *flags, cwd=tmp_path)
        assert outcome.returncode == 0 and f"add {prefix}/bin to PATH" in outcome.stderr, outcome
        expect_to_stand_alone(prefix / "bin/rote", rote, tiny_llama)
    assert os.listdir(prefix / "lib") == ["rote"] and (prefix / "share/bash-completion/completions/rote").is_file()


def test_install_replaces_nothing_else(script, tmp_path):
    (tmp_path / "lib/rote").mkdir(parents=True)
    (tmp_path / "lib/rote/notes").write_text("mine")
    outcome = script("install", "--prefix", tmp_path)
    assert outcome.returncode == 3 and "not an installation" in outcome.stderr
    assert (tmp_path / "lib/rote/notes").read_text() == "mine"
    assert [script("install", *flags).returncode for flags in (["--prefix"], ["--prefix", ""], ["here"])] == [2] * 3


@pytest.fixture
def release(script, tmp_path):
    outcome = script("release", tmp_path)
    assert outcome.returncode == 0, outcome
    return Path(outcome.stdout.strip())


def test_the_archive_runs_anywhere_and_has_a_licence_for_each_library(release, rote, tiny_llama, tmp_path):
    with tarfile.open(release) as archive:
        archive.extractall(tmp_path / "some where", filter="data")
    (root,) = (tmp_path / "some where").iterdir()
    expect_to_stand_alone(root / "bin/rote", rote, tiny_llama)
    libraries = os.listdir(root / "lib")
    assert libraries and all((root / "licences" / name).stat().st_size > 200 for name in libraries)
    assert (root / "licences/cuda-runtime").exists() == ("no CUDA support" not in rote("info").stdout)
    assert "Apache License" in (root / "LICENSE").read_text()


def test_the_wheel_runs_in_a_new_environment(release, rote, tiny_llama, tmp_path):
    def run(*command):
        return subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path, env={}).stdout

    (wheel,) = release.parent.glob("*.whl")
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", wheel)
    expected = rote("run", "-m", tiny_llama, "-n", 8, "Hi").stdout
    assert run(python.with_name("rote"), "run", "-m", tiny_llama, "--device", "cpu", "-n", "8", "Hi") == expected
    program = "import rote, sys; print(rote.Engine(sys.argv[1], device='cpu', max_tokens=8).run('Hi')['text'])"
    assert run(python, "-c", program, tiny_llama) == expected
    (package,) = tmp_path.glob("env/lib/*/site-packages/rote")
    expect_to_stand_alone(package / "bin/rote", rote, tiny_llama)
    assert (package / "py.typed").exists() and any(package.parent.glob("rote-*/licenses/cpp-httplib"))


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["b"], ["batch", "bench"]),
        (["run", "--top"], ["--top-k", "--top-p"]),
        (["batch", "--o"], ["--output", "--overwrite"]),
        (["run", "--o"], []),
        (["run", "--device", "c"], ["cpu", "cuda"]),
        (["run", "--quantize", "="], ["q8_0", "q4_0", "fp8"]),
        (["run", "--attention", "=", "g"], ["general"]),
        (["run", "--schema", ""], []),
        (["run", "--json", ""], []),
    ],
)
def test_completion(rote, words, offered):
    program = 'source "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _rote "$1" "${@: -1}" "${@: -2:1}"'
    program += '; echo "${COMPREPLY[@]}"'
    command = ["bash", "-c", program, ROOT / "tools/cli/completion.bash", rote.executable, *words]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.split() == offered
