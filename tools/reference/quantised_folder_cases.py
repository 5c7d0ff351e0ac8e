"""Writes, for each quantised safetensors format, a matrix with its values, a fuzzer's seed and tiny-llama's logits.

The values are those of the compressed-tensors package where it reads the format, and else those of the rule in NumPy.

python -m tools.reference.quantised_folder_cases
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from compressed_tensors.compressors.base import BaseCompressor
from compressed_tensors.compressors.mx_utils import decompress_mx_scale
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationScheme
from compressed_tensors.quantization.lifecycle.forward import dequantize

from tools.reference.accuracy import Reference
from tools.reference.judge import DATA, load_with_weights, logits_of, random_token_ids, round_inputs_to_fp8
from tools.reference.quantised_folder import quantise_tensors, serialise, write_safetensors
from tools.reference.quantised_formats import FORMATS, Floats

SEEDS = DATA.parent / "fuzz/inputs/quantised"
MODEL = DATA / "models/tiny-llama"
TOKENS = 200


def read_with_package(folder: Path, config: dict[str, Any]) -> Floats:
    stored = safetensors.torch.load_file(folder / "model.safetensors")
    state = {name.removeprefix("matrix."): tensor for name, tensor in stored.items()}
    scheme = QuantizationScheme(**config["config_groups"]["group_0"])
    scales = state["weight_scale"]
    state["weight_scale"] = (decompress_mx_scale(scales) if scales.dtype == torch.uint8 else scales).float()
    if "fp4" in config["format"]:  # The compressor would round to bf16.
        rows, pairs = state["weight_packed"].shape
        levels = unpack_fp4_from_uint8(state["weight_packed"], rows, 2 * pairs, torch.float32)
        divisor = state.get("weight_global_scale")
        values = dequantize(levels, state["weight_scale"], args=scheme.weights, global_scale=divisor)
    else:
        values = BaseCompressor.get_value_from_registry(config["format"]).decompress(state, scheme)["weight"]
    return np.asarray(values.numpy(), np.float32)


def write_matrix(name: str) -> None:
    random = np.random.default_rng(0)
    weight = (random.standard_t(4, (16, 256)) * random.lognormal(-4, 1, (16, 1))).astype(np.float32)
    weight[2], weight[5] = np.abs(weight[2]), -np.abs(weight[5])  # These get the lowest and the highest zero point.
    config = FORMATS[name].config
    parts, values = FORMATS[name].quantise(weight)
    folder = DATA / "quantised" / name
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"quantization_config": config}) + "\n")
    write_safetensors(
        folder, {f"matrix.{suffix}": part for suffix, part in parts.items()} | {"values": ("F32", values)}
    )
    # The package no longer reads act-order.
    if config["quant_method"] == "compressed-tensors" and "weight_g_idx" not in parts:
        np.testing.assert_array_equal(read_with_package(folder, config), values, name)

    parts, _ = FORMATS[name].quantise(weight[:8, :192])
    header, data = serialise({f"matrix.{suffix}": part for suffix, part in parts.items()})
    (SEEDS / f"seed-{name}").write_bytes(b"\0".join([json.dumps(config).encode(), header, data]))


def write_logits() -> None:
    token_ids = random_token_ids(TOKENS, json.loads((MODEL / "config.json").read_text())["vocab_size"])
    arrays: dict[str, Any] = {"token_ids": np.array(token_ids)}
    for name in FORMATS:
        model = load_with_weights(MODEL, quantise_tensors(MODEL, name)[1])
        reference = Reference.from_logits(logits_of(model, token_ids).numpy())
        arrays[f"{name} top_ids"] = reference.top_ids.astype(np.int16)
        arrays[f"{name} logprobs"] = reference.logprobs.astype(np.float32)
        if "fp8" in name:
            round_inputs_to_fp8(model)
            arrays[f"{name} fp8_bucket_kl"] = reference.mean_bucket_kl(logits_of(model, token_ids).numpy())
    np.savez_compressed(DATA / "expected/tiny-llama-quantised.npz", allow_pickle=False, **arrays)


def main() -> None:
    SEEDS.mkdir(exist_ok=True)
    for name in FORMATS:
        write_matrix(name)
    write_logits()


if __name__ == "__main__":
    main()
