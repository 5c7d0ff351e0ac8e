"""Runs the manual's examples as they are written, and checks its links and its list of flags."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def examples(page):
    """The commands of its shell blocks that run rote."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [line for block in blocks for line in block.replace("\\\n", "").splitlines() if "tools/rote " in line]


@pytest.fixture
def shell(rote, default_model, tmp_path):
    """Runs a line in a folder that stands for the checkout. A tiny model stands in for the vision model."""
    shutil.copytree(ROOT / "docs/examples", tmp_path / "docs/examples")
    shutil.copytree(ROOT / "tests/data/models/tiny-idefics3", tmp_path / VISION_MODEL)
    (tmp_path / "tools").mkdir()
    launcher = tmp_path / "tools/rote"
    launcher.write_text(f'#!/bin/bash\nexec {shlex.quote(str(rote.executable))} "$@" --device {rote.device}\n')
    launcher.chmod(0o755)

    def run(line):
        environment = rote.env | {"ROTE_MODEL": str(default_model)}
        command = ["bash", "-o", "pipefail", "-c", line]
        outcome = subprocess.run(command, cwd=tmp_path, env=environment, input="", capture_output=True, text=True)
        assert outcome.returncode == 0, outcome
        return outcome.stdout

    return run


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_readmes_examples(shell, tmp_path):
    sky, stdin, _, check, image = map(shell, examples("README.md"))
    assert "scatter" in sky and stdin.strip() and check.endswith("4 passed, 0 failed\n") and image.endswith("\n")
    assert [record["text"] for record in records(tmp_path / "labels.csv.jsonl")] == ["Yes", "No", "Yes"]


def test_the_worked_example_of_structured_output(shell, tmp_path):
    for line in examples("docs/structured-output.md"):
        shell(line)
    assert [record["text"] for record in records(tmp_path / "labels.jsonl")] == ["Yes", "No", "Yes"]
    facts = [json.loads(record["text"]) for record in records(tmp_path / "facts.jsonl")]
    assert [[*fact] for fact in facts] == [["product", "sentiment", "stars"]] * 3


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for target, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page, target)
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if heading else [""]
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], page
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_every_flag_is_in_the_list_of_commands(rote):
    manual = (ROOT / "docs/cli.md").read_text()
    commands = re.findall(r"^  ([a-z]+)  ", rote("--help").stdout, re.MULTILINE)
    flags = {flag for name in commands for flag in re.findall(r"^  (?:-.,)?(--\S+)", rote(name, "--help").stdout, re.M)}
    assert len(flags) > 50 and sorted(flag for flag in flags if not re.search(rf"{flag}(?![\w-])", manual)) == []
