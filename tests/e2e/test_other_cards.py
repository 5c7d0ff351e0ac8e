"""The kernels of cards other than Hopper, which ROTE_CUDA_ARCH selects on any later card."""

import subprocess
import sys

import pytest
from conftest import ROOT
from test_accuracy import Model, both_paths
from test_quantised_folders import Quantised, error


@pytest.fixture(autouse=True, params=["80", "89", "100"])
def architecture(request, rote, monkeypatch):
    if rote.device == "cpu":
        pytest.skip("needs a GPU")
    monkeypatch.setitem(rote.env, "ROTE_CUDA_ARCH", request.param)
    return request.param


def test_the_device_is_named_for_its_rounding(rote, tiny_llama, architecture):
    name = rote("run", "-m", tiny_llama, "-n", 1, "--stats", "Hello").stats()["device_name"]
    assert ", cuBLAS 1" in name and name.endswith(f", as sm_{architecture}")


@both_paths
def test_16_bit_logits_match_transformers(rote, tiny_llama, tmp_path, path):
    model = Model(rote, tiny_llama, tiny_llama.name, tmp_path)
    assert model.error(model.logits(tiny_llama, *path), is_16_bit=True) < 1


@pytest.mark.parametrize("name", ["fp8-blocks", "compressed-fp8-channels", "gptq-act-order"])
def test_quantised_logits_match_transformers(rote, tiny_llama, tmp_path, name):
    assert error(Quantised(rote, tiny_llama, name, tmp_path / name).logits(), name, rote.device) < 1


def test_tokens_do_not_depend_on_the_batch(rote, tiny_llama):
    command = [
        sys.executable,
        ROOT / "tools/bench/same_tokens.py",
        rote.executable,
        tiny_llama,
        "--device",
        rote.device,
    ]
    process = subprocess.run([*command, "--rows", "100"], capture_output=True, text=True, env=rote.env)
    assert process.returncode == 0, process.stdout + process.stderr
