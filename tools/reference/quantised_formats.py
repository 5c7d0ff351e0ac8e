"""Quantises a matrix in each safetensors format that rote reads, rounding to nearest. It needs only NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]
Tensor = tuple[str, NDArray[Any]]  # The type's name in safetensors, and an array with its shape and bytes.
Tensors = dict[str, Tensor]

# The magnitude of each code, in rising order. The sign is the next bit up.
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
E4M3 = np.array([(code % 8 + 8 * (code >= 8)) * 2.0 ** (max(code // 8, 1) - 10) for code in range(127)], np.float32)
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]  # The output that each nibble of a word holds.
WHOLE = 1 << 30  # As a block's side.


@dataclass(frozen=True)
class Format:
    config: dict[str, Any]  # The quantization_config.
    # Gives the tensors by their last names, and the float32 values that they stand for.
    quantise: Callable[[Floats], tuple[Tensors, Floats]]


def nearest(magnitudes: Floats, values: Floats) -> tuple[NDArray[np.uint8], Floats]:
    """Sign-and-magnitude codes, and what they stand for. Ties go to the even code."""
    middles = (magnitudes[1:] + magnitudes[:-1]) / 2
    below, above = np.searchsorted(middles, np.abs(values), "left"), np.searchsorted(middles, np.abs(values), "right")
    codes = np.where(below % 2 == 0, below, above)
    sign = 1 << (len(magnitudes) - 1).bit_length()
    return (codes + sign * np.signbit(values)).astype(np.uint8), np.copysign(magnitudes[codes], values)


def largest_in_blocks(values: Floats, height: int, width: int) -> Floats:
    rows = np.maximum.reduceat(values, range(0, values.shape[0], height), axis=0)
    largest: Floats = np.maximum.reduceat(rows, range(0, values.shape[1], width), axis=1)
    return largest


def spread(blocks: NDArray[Any], like: Floats, height: int, width: int) -> NDArray[Any]:
    return blocks[np.arange(like.shape[0]) // height][:, np.arange(like.shape[1]) // width]


def pack_nibbles(nibbles: NDArray[Any], dtype: type) -> NDArray[Any]:
    """Along each row, from the low end, with zeros to fill the last element."""
    padded = np.pad(nibbles.astype(np.uint8), [(0, 0), (0, -nibbles.shape[1] % (2 * np.dtype(dtype).itemsize))])
    return np.ascontiguousarray(padded[:, ::2] | padded[:, 1::2] << 4).view(dtype)


def fp8(weight: Floats, height: int, width: int, name: str = "weight_scale") -> tuple[Tensors, Floats]:
    scales = largest_in_blocks(np.abs(weight), height, width) / E4M3[-1]
    each = spread(scales, weight, height, width)
    codes, levels = nearest(E4M3, weight / each)
    stored = scales.reshape(()) if height == WHOLE else scales
    return {"weight": ("F8_E4M3", codes), name: ("F32", stored)}, levels * each


@dataclass(frozen=True)
class Int4:
    codes: Integers
    scales: NDArray[np.float16]
    zeros: Integers
    groups: NDArray[np.int32]  # Of each column.

    @staticmethod
    def of(weight: Floats, group: int, symmetric: bool, act_order: bool = False) -> "Int4":
        columns = np.arange(weight.shape[1])
        if act_order:  # Matrices that read the same input have the same order.
            columns = np.argsort(columns * 2654435761 % 4093, kind="stable")
        groups = (np.argsort(columns) // group).astype(np.int32)
        high, low = (np.maximum(largest_in_blocks(sign * weight[:, columns], 1, group), 0) for sign in (1, -1))
        scales = (np.maximum(high, low) / 7.5 if symmetric else (high + low) / 15).astype(np.float16)
        zeros = np.full(scales.shape, 8) if symmetric else np.rint(low / scales).clip(0, 15).astype(np.int64)
        codes = (np.rint(weight / scales[:, groups]).astype(np.int64) + zeros[:, groups]).clip(0, 15)
        return Int4(codes, scales, zeros, groups)

    def values(self) -> Floats:
        return (self.codes - self.zeros[:, self.groups]).astype(np.float32) * self.scales[:, self.groups]


def packed_int4(weight: Floats, group: int, symmetric: bool, act_order: bool = False) -> tuple[Tensors, Floats]:
    made = Int4.of(weight, group, symmetric, act_order)
    tensors: Tensors = {
        "weight_packed": ("I32", pack_nibbles(made.codes, np.int32)),
        "weight_scale": ("F16", made.scales),
        "weight_shape": ("I64", np.array(weight.shape, np.int64)),
    }
    if not symmetric:
        tensors["weight_zero_point"] = ("I32", pack_nibbles(made.zeros.T, np.int32).T)
    if act_order:
        tensors["weight_g_idx"] = ("I32", made.groups)
    return tensors, made.values()


def awq(weight: Floats, group: int) -> tuple[Tensors, Floats]:
    made = Int4.of(weight, group, symmetric=False)
    order = np.arange(len(weight)).reshape(-1, 8)[:, AWQ_ORDER].ravel()
    tensors: Tensors = {
        "qweight": ("I32", pack_nibbles(made.codes[order].T, np.int32)),
        "qzeros": ("I32", pack_nibbles(made.zeros[order].T, np.int32)),
        "scales": ("F16", made.scales.T),
    }
    return tensors, made.values()


def gptq(weight: Floats, group: int, taken_from_zeros: int, act_order: bool = False) -> tuple[Tensors, Floats]:
    """As GPTQModel writes it, which subtracts from whole words of zero points."""
    made = Int4.of(weight, group, symmetric=False, act_order=act_order)
    tensors: Tensors = {
        "qweight": ("I32", pack_nibbles(made.codes, np.int32).T),
        "qzeros": ("I32", pack_nibbles(made.zeros.T, np.uint32) - np.uint32(taken_from_zeros * 0x11111111)),
        "scales": ("F16", made.scales.T),
        "g_idx": ("I32", made.groups),
    }
    return tensors, made.values()


def mxfp4(weight: Floats, in_blocks: bool) -> tuple[Tensors, Floats]:
    exponents = np.frexp(largest_in_blocks(np.abs(weight), 1, 32))[1] - 3
    each = spread(np.ldexp(np.float32(1), exponents), weight, 1, 32)
    codes, levels = nearest(E2M1, weight / each)
    packed, scales = pack_nibbles(codes, np.uint8), ("U8", (exponents + 127).astype(np.uint8))
    if in_blocks:
        return {"weight_blocks": ("U8", packed.reshape(len(weight), -1, 16)), "weight_scales": scales}, levels * each
    return {"weight_packed": ("U8", packed), "weight_scale": scales}, levels * each


def nvfp4(weight: Floats, divides: bool) -> tuple[Tensors, Floats]:
    unit = np.abs(weight).max() / (E2M1[-1] * E4M3[-1])
    scale_codes, scales = nearest(E4M3, largest_in_blocks(np.abs(weight), 1, 16) / (E2M1[-1] * unit))
    each = spread(scales / (1 / unit) if divides else scales * unit, weight, 1, 16)
    codes, levels = nearest(E2M1, weight / each)
    tensors: Tensors = {
        "weight_packed" if divides else "weight": ("U8", pack_nibbles(codes, np.uint8)),
        "weight_scale": ("F8_E4M3", scale_codes),
        "weight_global_scale" if divides else "weight_scale_2": ("F32", np.array([1 / unit] if divides else unit)),
    }
    return tensors, levels * each


def compressed(name: str, kind: str, bits: int, strategy: str, **more: Any) -> dict[str, Any]:
    weights = {"type": kind, "num_bits": bits, "strategy": strategy, "symmetric": True} | more
    return {
        "quant_method": "compressed-tensors",
        "format": name,
        "quantization_status": "compressed",
        "ignore": ["lm_head"],
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
    }


compressed_fp8 = partial(compressed, "float-quantized", "float", 8)
compressed_int4 = partial(compressed, "pack-quantized", "int", 4)
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False}

FORMATS = {
    "fp8-blocks": Format(
        {"quant_method": "fp8", "weight_block_size": [128, 128]},
        partial(fp8, height=128, width=128, name="weight_scale_inv"),
    ),
    "fp8-tensor": Format({"quant_method": "fp8"}, partial(fp8, height=WHOLE, width=WHOLE)),
    "modelopt-fp8": Format({"quant_method": "modelopt", "quant_algo": "FP8"}, partial(fp8, height=WHOLE, width=WHOLE)),
    "modelopt-nvfp4": Format({"quant_method": "modelopt", "quant_algo": "NVFP4"}, partial(nvfp4, divides=False)),
    "mxfp4": Format({"quant_method": "mxfp4"}, partial(mxfp4, in_blocks=True)),
    "awq": Format({"quant_method": "awq", "bits": 4, "group_size": 64, "version": "gemm"}, partial(awq, group=64)),
    "gptq": Format(GPTQ | {"group_size": 128}, partial(gptq, group=128, taken_from_zeros=1)),
    "gptq-v2": Format(GPTQ | {"checkpoint_format": "gptq_v2"}, partial(gptq, group=32, taken_from_zeros=0)),
    "gptq-act-order": Format(GPTQ | {"desc_act": True}, partial(gptq, group=32, taken_from_zeros=1, act_order=True)),
    "compressed-fp8-channels": Format(compressed_fp8("channel"), partial(fp8, height=1, width=WHOLE)),
    "compressed-fp8-blocks": Format(
        compressed_fp8("block", block_structure=[8, 128]), partial(fp8, height=8, width=128)
    ),
    "compressed-int4": Format(compressed_int4("group", group_size=32), partial(packed_int4, group=32, symmetric=True)),
    "compressed-int4-channels": Format(compressed_int4("channel"), partial(packed_int4, group=WHOLE, symmetric=True)),
    "compressed-int4-zeros": Format(
        compressed_int4("group", group_size=64, symmetric=False), partial(packed_int4, group=64, symmetric=False)
    ),
    "compressed-int4-act-order": Format(
        compressed_int4("group", group_size=32, actorder="group"),
        partial(packed_int4, group=32, symmetric=True, act_order=True),
    ),
    "compressed-mxfp4": Format(
        compressed("mxfp4-pack-quantized", "float", 4, "group", group_size=32), partial(mxfp4, in_blocks=False)
    ),
    "compressed-nvfp4": Format(
        compressed("nvfp4-pack-quantized", "float", 4, "tensor_group", group_size=16), partial(nvfp4, divides=True)
    ),
}
