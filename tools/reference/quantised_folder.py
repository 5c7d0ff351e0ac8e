"""Copies a bf16 model's folder, with the layers' matrices in one of the quantised formats. It needs only NumPy.

python -m tools.reference.quantised_folder SOURCE FORMAT FOLDER
"""

import argparse
import json
import shutil
import struct
from pathlib import Path

import numpy as np
import safetensors

from tools.reference.quantised_formats import FORMATS, Floats, Tensors


def serialise(tensors: Tensors) -> tuple[bytes, bytes]:
    """The header and the data. The safetensors package takes no FP8 from NumPy."""
    header, start = {}, 0
    for name, (dtype, array) in tensors.items():
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [start, start + array.nbytes]}
        start += array.nbytes
    return json.dumps(header).encode(), b"".join(array.tobytes() for _, array in tensors.values())


def write_safetensors(folder: Path, tensors: Tensors) -> None:
    header, data = serialise(tensors)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + data)


def quantise_tensors(source: Path, name: str) -> tuple[Tensors, dict[str, Floats]]:
    """All that the folder is to store, and the values of the matrices that were quantised."""
    tensors: Tensors = {}
    values = {}
    stored = safetensors.deserialize((source / "model.safetensors").read_bytes())  # type: ignore[no-untyped-call, unused-ignore]
    for key, tensor in sorted(stored):
        if tensor["dtype"] != "BF16":
            raise SystemExit(f"{key} is {tensor['dtype']}, not BF16")
        bits = np.frombuffer(tensor["data"], np.uint16).reshape(tensor["shape"])
        if key.endswith("_proj.weight"):
            parts, values[key] = FORMATS[name].quantise((bits.astype(np.uint32) << 16).view(np.float32))
            tensors |= {key.removesuffix("weight") + suffix: part for suffix, part in parts.items()}
        else:
            tensors[key] = ("BF16", bits)
    return tensors, values


def write_folder(source: Path, name: str, folder: Path) -> dict[str, Floats]:
    """Returns the values of the matrices that were quantised."""
    folder.mkdir()
    for path in [*source.glob("*.json"), *source.glob("*.jinja")]:
        shutil.copyfile(path, folder / path.name)
    config = json.loads((source / "config.json").read_text()) | {"quantization_config": FORMATS[name].config}
    (folder / "config.json").write_text(json.dumps(config))
    tensors, values = quantise_tensors(source, name)
    write_safetensors(folder, tensors)
    return values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("format", choices=FORMATS)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    write_folder(args.source, args.format, args.folder)


if __name__ == "__main__":
    main()
