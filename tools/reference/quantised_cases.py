"""Writes tests/data/quantised: for each type, random blocks and then the float32 values that gguf gives for them.

It also writes the blocks that gguf makes of the matrices of tiny-smollm3.

python -m tools.reference.quantised_cases
"""

from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import safetensors

FOLDER = Path("tests/data/quantised")
TYPES = [
    "Q8_0",
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "Q2_K",
    "Q3_K",
    "IQ3_S",
    "IQ4_NL",
    "IQ4_XS",
    "MXFP4",
]
ELEMENTS = 2048


def write_quantised_model() -> None:
    blocks = {}
    stored = Path("tests/data/models/tiny-smollm3/model.safetensors").read_bytes()
    for name, tensor in safetensors.deserialize(stored):  # type: ignore[no-untyped-call, unused-ignore]
        values = np.frombuffer(tensor["data"], ml_dtypes.bfloat16).astype(np.float32).reshape(tensor["shape"])
        for kind in ("Q8_0", "Q4_0") if values.ndim == 2 else ():
            blocks[f"{kind.lower()} {name}"] = gguf.quantize(values, gguf.GGMLQuantizationType[kind])
    np.savez(FOLDER / "tiny-smollm3.npz", allow_pickle=False, **dict(sorted(blocks.items())))


def main() -> None:
    write_quantised_model()
    random = np.random.default_rng(0)
    for name in TYPES:
        kind = gguf.GGMLQuantizationType[name]
        block_elements, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        # Every bit is random, so the script need not know the layouts. Blocks with a non-finite scale are left out.
        candidates = random.integers(0, 256, (ELEMENTS, block_bytes), dtype=np.uint8)
        with np.errstate(invalid="ignore", over="ignore"):
            values = gguf.dequantize(candidates, kind)
        kept = np.flatnonzero(np.isfinite(values).all(axis=1))[: ELEMENTS // block_elements]
        (FOLDER / f"{name.lower()}.bin").write_bytes(candidates[kept].tobytes() + values[kept].astype("<f4").tobytes())


if __name__ == "__main__":
    main()
