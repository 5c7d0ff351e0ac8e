"""When tools/setup takes a CUDA compiler from conda-forge, with stand-ins for the driver and for micromamba."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

SETUP = Path(__file__).resolve().parents[2] / "tools/setup"


@pytest.mark.parametrize(
    ("driver", "toolkit", "switch", "installs", "says"),
    [
        ("echo 580.95.05; echo 580.95.05", False, "", True, "installing cuda-nvcc-impl"),
        ("echo 580.95.05", True, "", False, ""),
        ("echo 580.95.05", False, "0", False, ""),
        ("echo 550.54.15", False, "", False, "from 550.54.15 to 580"),
        ("echo No devices were found; exit 6", False, "", False, "no working GPU"),
    ],
)
def test_the_compiler_is_installed_only_where_it_is_needed(tmp_path, driver, toolkit, switch, installs, says):
    if not SETUP.exists():
        pytest.skip("a bundle has no scripts")
    commands = {"nvidia-smi": driver, "micromamba": f'mkdir -p "$4"; echo "$@" >>{tmp_path}/installed'}
    for name, body in (commands | ({"nvcc": ""} if toolkit else {})).items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    folders = [folder for folder in os.get_exec_path() if not shutil.which("nvcc", path=folder)]
    if not shutil.which("g++", path=os.pathsep.join(folders)):
        pytest.skip("nvcc lies among the system's commands, and cannot be hidden")
    env = {"PATH": os.pathsep.join([str(tmp_path), *folders]), "ROTE_CUDA": switch}
    env |= {"CUDA_HOME": str(tmp_path), "ROTE_CACHE": str(tmp_path / "cache")}
    outcome = subprocess.run([SETUP], env=env, capture_output=True, text=True)
    assert outcome.returncode == 0 and says in outcome.stderr, outcome
    assert ("libcublas" in (tmp_path / "installed").read_text()) == installs
