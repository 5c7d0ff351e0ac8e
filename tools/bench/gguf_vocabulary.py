"""Lifts the vocabulary out of a GGUF file, for a model with random weights to carry."""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path

STRING, ARRAY = 8, 9
SCALAR_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}  # By GGUF's type number.
TOKENS = "tokenizer.ggml.tokens"


@dataclass(frozen=True)
class Vocabulary:
    size: int
    fields: list[bytes]  # Each with its key, type and value, as stored.


def end_of_value(data: mmap.mmap, offset: int, kind: int) -> int:
    if kind == STRING:
        return offset + 8 + int(struct.unpack_from("<Q", data, offset)[0])
    if kind != ARRAY:
        return offset + SCALAR_BYTES[kind]
    item_kind, count = struct.unpack_from("<IQ", data, offset)
    offset += 12
    if item_kind in SCALAR_BYTES:
        return offset + int(count) * SCALAR_BYTES[item_kind]
    for _ in range(count):
        offset = end_of_value(data, offset, item_kind)
    return offset


def tokenizer_fields(data: mmap.mmap) -> dict[str, bytes]:
    magic, version, _, count = struct.unpack_from("<4sIQQ", data)
    if magic != b"GGUF" or version not in (2, 3):
        raise ValueError("it does not start as version 2 or 3 does")
    fields, start = {}, 24
    for _ in range(count):
        key_end = end_of_value(data, start, STRING)
        end = end_of_value(data, key_end + 4, struct.unpack_from("<I", data, key_end)[0])
        if end > len(data):
            raise ValueError("it is cut short")
        if (key := data[start + 8 : key_end].decode()).startswith("tokenizer."):
            fields[key] = data[start:end]
        start = end
    return fields


def read_vocabulary(path: Path) -> Vocabulary:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            fields = tokenizer_fields(data)
    except (OSError, ValueError, KeyError, OverflowError, struct.error) as error:
        raise SystemExit(f"{path}: cannot read it as GGUF: {error}") from error
    if TOKENS not in fields:
        raise SystemExit(f"{path}: it has no {TOKENS}")
    # The count follows the key's length, the key, and the types of the array and of its items.
    (size,) = struct.unpack_from("<Q", fields[TOKENS], 8 + len(TOKENS) + 8)
    return Vocabulary(size, list(fields.values()))
