"""Pictures that tests and references both draw, with the same bytes everywhere."""

import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def write_png(path: Path, pixels: NDArray[np.uint8]) -> Path:
    """`pixels` is [height, width, 3]."""
    height, width, _ = pixels.shape
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def write_pattern(folder: Path, width: int, height: int) -> Path:
    """Curved bands, so that no two patches or colours are alike."""
    y, x = np.mgrid[:height, :width]
    pixels = np.stack([7 * x + y * y // 9, x * y // 5 + 3 * y, x * x // 7 + 11 * y + width], axis=-1) % 256
    return write_png(folder / f"{width}x{height}.png", pixels.astype(np.uint8))
