"""Writes tests/data/quantised: for each type, random blocks and then the float32 values that gguf gives for them.

python -m tools.reference.quantised_cases
"""

from pathlib import Path

import gguf
import numpy as np

FOLDER = Path("tests/data/quantised")
TYPES = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]
ELEMENTS = 2048


def main() -> None:
    random = np.random.default_rng(0)
    for name in TYPES:
        kind = gguf.GGMLQuantizationType[name]
        block_elements, block_bytes = gguf.GGML_QUANT_SIZES[kind]
        # Every bit is random, so the script need not know the layouts. Blocks with a non-finite scale are left out.
        candidates = random.integers(0, 256, (ELEMENTS, block_bytes), dtype=np.uint8)
        with np.errstate(invalid="ignore"):
            values = gguf.dequantize(candidates, kind)
        kept = np.flatnonzero(np.isfinite(values).all(axis=1))[: ELEMENTS // block_elements]
        (FOLDER / f"{name.lower()}.bin").write_bytes(candidates[kept].tobytes() + values[kept].astype("<f4").tobytes())


if __name__ == "__main__":
    main()
