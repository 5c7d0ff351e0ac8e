import re

import pytest

COMMANDS = ["run", "chat", "score", "tokenize", "info", "pull"]


def fields(outcome):
    return dict(line.split(": ", 1) for line in outcome.stdout.splitlines())


def test_version_and_devices(rote, device):
    version = re.fullmatch(r"rote (\d+\.\d+\.\d+)\n", rote("--version").stdout)[1]
    info = fields(rote("info"))
    assert info["version"] == version and "context" not in info
    assert ("cuda:0" if device == "cuda" else device) in info


def test_model(rote, tiny_llama):
    info = fields(rote("info", "-m", tiny_llama))
    layer = 64 * (256 + 128 + 128) + 256 * 64 + 3 * 64 * 192 + 2 * 64
    assert int(info["parameters"]) == 384 * 64 + 2 * layer + 64
    expected = {"family": "llama", "dtype": "bf16", "layers": "2", "kv_heads": "2", "vocab": "384", "context": "4096"}
    assert expected.items() <= info.items()
    assert "2.0 KiB a token" in info["memory_on_cpu"] and "1.0 KiB a token" in info["memory_on_gpu"]


def test_pull_prints_the_folder(rote, tiny_llama):
    assert rote("pull", tiny_llama).stdout == f"{tiny_llama}\n"


def test_help_lists_the_commands(rote):
    text = rote("--help").stdout
    assert all(f"\n  {command} " in text for command in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(rote, command):
    assert f"rote {command}" in rote(command, "--help").stdout.split("Examples:")[1]
