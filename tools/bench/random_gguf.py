"""Writes a Llama GGUF with random weights, for timing only.

    python -m tools.bench.random_gguf SHAPE FORMAT OUT.gguf [--vocabulary OTHER.gguf]

Without a vocabulary, drive it with token ids.
"""

import argparse
import json
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tools.bench.gguf_vocabulary import Vocabulary, read_vocabulary

Shape = dict[str, Any]
SHAPES: dict[str, Shape] = json.loads(Path(__file__).with_name("shapes.json").read_text())

# name: (ggml type id, weights in a block, bytes in a block)
TYPES = {
    "f32": (0, 1, 4),
    "bf16": (30, 1, 2),
    "q8_0": (8, 32, 34),
    "q4_k": (12, 256, 144),
    "q5_k": (13, 256, 176),
    "q6_k": (14, 256, 210),
    "iq4_xs": (23, 256, 136),
}
# Each block's f16 scales by byte offset, chosen to give the weights a deviation near 0.02.
SCALES = {
    "q8_0": {0: 2.7e-4},
    "q4_k": {0: 8e-5, 2: 6e-4},
    "q5_k": {0: 4e-5, 2: 6e-4},
    "q6_k": {208: 1.5e-5},
    "iq4_xs": {0: 1.5e-5},
}
# Each format's type for most matrices, for some of the values and down projections, and for the output matrix.
FORMATS = {
    "bf16": ("bf16",) * 3,
    "q8_0": ("q8_0",) * 3,
    "q4_k_m": ("q4_k", "q6_k", "q6_k"),
    "q5_k_m": ("q5_k", "q6_k", "q6_k"),
    "iq4_xs": ("iq4_xs", "iq4_xs", "q6_k"),
}
POOL_WEIGHTS = 1 << 24
ALIGNMENT = 32


def weight_pool(kind: str) -> bytes:
    """The weights that all tensors of a type are cut from: drawing each one afresh would take minutes."""
    random = np.random.default_rng(0)
    if kind == "f32":  # Only norms have this type.
        return np.ones(1024, np.float32).tobytes()
    if kind == "bf16":
        values = random.standard_normal(POOL_WEIGHTS, np.float32) * np.float32(0.02)
        return (values.view(np.uint32) >> 16).astype(np.uint16).tobytes()
    _, weights, size = TYPES[kind]
    blocks = random.integers(0, 256, (POOL_WEIGHTS // weights, size), np.uint8)
    for offset, scale in SCALES[kind].items():
        blocks[:, offset : offset + 2] = list(struct.pack("<e", scale))
    return blocks.tobytes()


def tensors(shape: Shape, weight_format: str) -> Iterator[tuple[str, tuple[int, ...], str]]:
    """Yields name, dimensions (the row length first) and type."""
    base, wide, output = FORMATS[weight_format]
    hidden, ffn, layers = shape["hidden"], shape["ffn"], shape["layers"]
    queries, keys = shape["heads"] * shape["head_dim"], shape["kv_heads"] * shape["head_dim"]
    yield "token_embd", (hidden, shape["vocab"]), output if shape["tied"] else base
    yield "output_norm", (hidden,), "f32"
    if not shape["tied"]:
        yield "output", (hidden, shape["vocab"]), output
    for i in range(layers):
        mixed = wide if i < layers // 8 or i >= 7 * layers // 8 or (i - layers // 8) % 3 == 2 else base
        yield f"blk.{i}.attn_norm", (hidden,), "f32"
        yield f"blk.{i}.ffn_norm", (hidden,), "f32"
        yield f"blk.{i}.attn_q", (hidden, queries), base
        yield f"blk.{i}.attn_k", (hidden, keys), base
        yield f"blk.{i}.attn_v", (hidden, keys), mixed
        yield f"blk.{i}.attn_output", (queries, hidden), base
        yield f"blk.{i}.ffn_gate", (hidden, ffn), base
        yield f"blk.{i}.ffn_up", (hidden, ffn), base
        yield f"blk.{i}.ffn_down", (ffn, hidden), mixed


def pack_text(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def pack_field(key: str, value: str | float) -> bytes:
    if isinstance(value, str):
        return pack_text(key) + struct.pack("<I", 8) + pack_text(value)
    return pack_text(key) + (struct.pack("<If", 6, value) if isinstance(value, float) else struct.pack("<II", 4, value))


def write_gguf(shape: Shape, weight_format: str, path: Path, vocabulary: Vocabulary | None = None) -> None:
    vocabulary = vocabulary or Vocabulary(shape["vocab"], [pack_field("tokenizer.ggml.model", "no_vocab")])
    shape = shape | {"vocab": vocabulary.size}
    settings = {
        "general.architecture": "llama",
        "llama.vocab_size": shape["vocab"],
        "llama.context_length": shape["context"],
        "llama.embedding_length": shape["hidden"],
        "llama.block_count": shape["layers"],
        "llama.feed_forward_length": shape["ffn"],
        "llama.attention.head_count": shape["heads"],
        "llama.attention.head_count_kv": shape["kv_heads"],
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "llama.rope.dimension_count": shape["head_dim"],
        "llama.rope.freq_base": float(shape["rope_theta"]),
    }
    fields = [pack_field(key, value) for key, value in settings.items()] + vocabulary.fields
    table, contents, offset = b"", [], 0
    for name, dims, kind in tensors(shape, weight_format):
        type_id, weights, block_size = TYPES[kind]
        if dims[0] % weights:
            raise SystemExit(f"{name}: rows of {dims[0]} do not divide into {kind} blocks")
        size = math.prod(dims) // weights * block_size
        table += pack_text(f"{name}.weight") + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, type_id, offset)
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
