"""Writes a GGUF file with random weights, for timing only.

    python -m tools.bench.random_gguf SHAPE FORMAT OUT.gguf [--vocabulary OTHER.gguf]

Without a vocabulary, drive it with token ids.
"""

import argparse
import json
import math
import struct
from pathlib import Path

import numpy as np

from tools.bench.gguf_vocabulary import Vocabulary, read_vocabulary
from tools.bench.layouts import FORMATS, Shape, settings, tensors

SHAPES: dict[str, Shape] = json.loads(Path(__file__).with_name("shapes.json").read_text())

# name: (ggml type id, weights in a block, bytes in a block)
TYPES = {
    **dict.fromkeys(["f32", "ones", "rates"], (0, 1, 4)),
    "bf16": (30, 1, 2),
    "q5_0": (6, 32, 22),
    "q8_0": (8, 32, 34),
    "mxfp4": (39, 32, 17),
    "q4_k": (12, 256, 144),
    "q5_k": (13, 256, 176),
    "q6_k": (14, 256, 210),
    "iq4_xs": (23, 256, 136),
}
# Each block's f16 scales by byte offset, chosen to give the weights a deviation near 0.02.
SCALES = {
    "q5_0": {0: 2.2e-3},
    "q8_0": {0: 2.7e-4},
    "q4_k": {0: 8e-5, 2: 6e-4},
    "q5_k": {0: 4e-5, 2: 6e-4},
    "q6_k": {208: 1.5e-5},
    "iq4_xs": {0: 1.5e-5},
}
CONSTANTS = {"ones": 1.0, "rates": -0.1}
POOL_WEIGHTS = 1 << 24
ALIGNMENT = 32


def weight_pool(kind: str) -> bytes:
    """The weights that all tensors of a type are cut from: drawing each one afresh would take minutes."""
    random = np.random.default_rng(0)
    if kind in CONSTANTS:
        return np.full(1024, CONSTANTS[kind], np.float32).tobytes()
    if kind in ("f32", "bf16"):
        values = random.standard_normal(POOL_WEIGHTS, np.float32) * np.float32(0.02)
        return (values if kind == "f32" else (values.view(np.uint32) >> 16).astype(np.uint16)).tobytes()
    _, weights, size = TYPES[kind]
    blocks = random.integers(0, 256, (POOL_WEIGHTS // weights, size), np.uint8)
    if kind == "mxfp4":
        blocks[:, 0] = 120  # Its scale is a power of two.
    for offset, scale in SCALES.get(kind, {}).items():
        blocks[:, offset : offset + 2] = list(struct.pack("<e", scale))
    return blocks.tobytes()


def pack_text(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def pack_field(key: str, value: str | float | list[int]) -> bytes:
    if isinstance(value, list):
        return pack_text(key) + struct.pack(f"<IIQ{len(value)}i", 9, 5, len(value), *value)
    if isinstance(value, str):
        return pack_text(key) + struct.pack("<I", 8) + pack_text(value)
    return pack_text(key) + (struct.pack("<If", 6, value) if isinstance(value, float) else struct.pack("<II", 4, value))


def write_gguf(shape: Shape, weight_format: str, path: Path, vocabulary: Vocabulary | None = None) -> None:
    vocabulary = vocabulary or Vocabulary(shape["vocab"], [pack_field("tokenizer.ggml.model", "no_vocab")])
    shape = shape | {"vocab": vocabulary.size}
    fields = [pack_field(key, value) for key, value in settings(shape).items()] + vocabulary.fields
    table, contents, offset = b"", [], 0
    for name, dims, kind in tensors(shape, weight_format):
        type_id, weights, block_size = TYPES[kind]
        if dims[0] % weights:
            raise SystemExit(f"{name}: rows of {dims[0]} do not divide into {kind} blocks")
        size = math.prod(dims) // weights * block_size
        table += pack_text(name) + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, type_id, offset)
        contents.append((kind, size))
        offset += size + -size % ALIGNMENT
    header = b"GGUF" + struct.pack("<IQQ", 3, len(contents), len(fields)) + b"".join(fields) + table
    pools = {kind: memoryview(weight_pool(kind)) for kind in dict(contents)}
    with path.open("wb") as file:
        file.write(header + bytes(-len(header) % ALIGNMENT))
        for kind, size in contents:
            for start in range(0, size, len(pools[kind])):
                file.write(pools[kind][: size - start])
            file.write(bytes(-size % ALIGNMENT))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("format", choices=FORMATS)
    parser.add_argument("out", type=Path)
    parser.add_argument("--vocabulary", type=Path, help="a GGUF file whose tokens, and their count, the model takes")
    options = parser.parse_args()
    vocabulary = read_vocabulary(options.vocabulary) if options.vocabulary else None
    write_gguf(SHAPES[options.shape], options.format, options.out, vocabulary)


if __name__ == "__main__":
    main()
