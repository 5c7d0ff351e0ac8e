"""Writes tiny image files, and what Pillow makes of them.

A line of decoded.txt is a file, its upright width and height, and the SHA-256 of its RGB bytes on white. A line of
resized.txt is a size to cut from the start of noise.rgb, a new size, a filter, and the SHA-256 of the result. Files
named bad_* must be refused. For a wider comparison, pass a large --random and --out DIR/tests/data/images, then run the
test executable in DIR.
"""

import argparse
import hashlib
import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

Files = Iterator[tuple[str, bytes]]

WIDTH, HEIGHT = 21, 13  # Neither whole JPEG blocks nor whole bytes of packed PNG pixels.
ORIENTATION_TAG = 0x112
# What a camera stores under each orientation, given the upright picture.
STORED_AS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_90",
    7: "TRANSVERSE",
    8: "ROTATE_270",
}
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
# The colour type, channels and bit depths of every kind of PNG.
PNG_KINDS = {
    "grey": (0, 1, [1, 2, 4, 8, 16]),
    "rgb": (2, 3, [8, 16]),
    "palette": (3, 1, [1, 2, 4, 8]),
    "grey_alpha": (4, 2, [8, 16]),
    "rgba": (6, 4, [8, 16]),
}
RESIZES = [
    (64, 48, 64, 48),
    (64, 48, 32, 48),
    (64, 48, 64, 100),
    (64, 48, 2048, 1536),
    (128, 96, 1, 1),
    (1, 1, 5, 7),
    (3, 4000, 30, 40),
    (4000, 3, 40, 30),
    # Either side of where Pillow changes the order of its passes.
    (60, 100, 50, 79),
    (60, 100, 50, 80),
    (60, 100, 70, 99),
    (60, 100, 120, 101),
]


def encode(image: Any, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def exif(orientation: int, endian: str = ">") -> bytes:
    tags: Any = Image.Exif()
    tags.endian = endian
    tags[0x10F] = "An entry before the orientation"
    tags[ORIENTATION_TAG] = orientation
    return bytes(tags.tobytes())


def png_chunk(tag: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + tag + data + struct.pack(">I", zlib.crc32(tag + data))


def png_file(header: tuple[int, ...], rows: bytes, before: bytes = b"", after: bytes = b"") -> bytes:
    """`header` is the width, height, bit depth, colour type and interlace method."""
    start = b"\x89PNG\r\n\x1a\n" + png_chunk(b"IHDR", struct.pack(">IIBBxxB", *header))
    return start + before + png_chunk(b"IDAT", zlib.compress(rows)) + after + png_chunk(b"IEND", b"")


def png_rows(samples: NDArray[Any], depth: int, interlaced: bool = False) -> bytes:
    passes = [samples[y::dy, x::dx] for x, y, dx, dy in ADAM7] if interlaced else [samples]
    rows = (row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1 for part in passes for row in part)
    return b"".join(b"\0" + np.packbits(bits).tobytes() for bits in rows)


def jpeg_segment(marker: int, data: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data


def jpeg_of_scans(count: int, side: int = 8) -> bytes:
    """A grey progressive file that sends its first block's mean `count` times."""
    quantisation = jpeg_segment(0xDB, b"\0" + b"\1" * 64)
    frame = jpeg_segment(0xC2, struct.pack(">BHH", 8, side, side) + b"\1\1\x11\0")
    huffman = jpeg_segment(0xC4, b"\0\1" + bytes(16))
    scan = jpeg_segment(0xDA, b"\1\1\0\0\0\0") + b"\x7f"
    return b"\xff\xd8" + quantisation + frame + huffman + scan * count + b"\xff\xd9"


def png_files(rng: np.random.Generator) -> Files:
    """Written here, as Pillow reads more kinds than it writes."""
    for kind, (colour_type, channels, depths) in PNG_KINDS.items():
        for depth in depths:
            samples = rng.integers(0, 1 << depth, (HEIGHT, WIDTH, channels))
            palette = png_chunk(b"PLTE", rng.bytes(3 << depth)) if kind == "palette" else b""
            for suffix, interlaced in [("", False), ("_interlaced", True)]:
                header = (WIDTH, HEIGHT, depth, colour_type, interlaced)
                rows = png_rows(samples, depth, interlaced)
                if not interlaced or depth in (1, 16):
                    yield f"{kind}{depth}{suffix}.png", png_file(header, rows, palette)
                if not interlaced and depth == 8 and kind in ("grey", "rgb", "palette"):
                    clear = rng.bytes(200) if palette else samples[0, 0].astype(">u2").tobytes()
                    yield f"{kind}{depth}_trns.png", png_file(header, rows, palette + png_chunk(b"tRNS", clear))
    level, alpha = np.indices((256, 256), np.uint8)
    yield "every_alpha.png", encode(Image.fromarray(np.dstack([level, alpha])), "PNG")
    text = Image.new("L", (WIDTH, HEIGHT))
    ImageDraw.Draw(text).text((2, 0), "Hi", fill=255)
    yield "text_on_white.png", encode(ImageOps.invert(text), "PNG")
    colours = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    yield "text_on_clear.png", encode(Image.fromarray(np.dstack([colours, text])), "PNG")
    colours[np.array(text) == 0] = (200, 30, 90)
    yield "text_on_hidden.png", encode(Image.fromarray(np.dstack([colours, text])), "PNG")


def picture_files(rng: np.random.Generator) -> Files:
    rgba = Image.fromarray(rng.integers(0, 256, (4, 6, 4), np.uint8)).resize((WIDTH, HEIGHT))
    rgb = rgba.convert("RGB")
    jpeg = encode(rgb, "JPEG")
    yield "rgb.jpg", jpeg
    yield "rgb444.jpg", encode(rgb, "JPEG", subsampling=0)
    yield "rgb422.jpg", encode(rgb, "JPEG", subsampling=1, restart_marker_blocks=1)
    yield "rgb_untransformed.jpg", encode(rgb, "JPEG", keep_rgb=True)
    yield "progressive.jpg", encode(rgb, "JPEG", progressive=True)
    yield "grey.jpg", encode(rgb.convert("L"), "JPEG")
    cmyk = bytearray(encode(Image.frombytes("CMYK", rgba.size, rgba.tobytes()), "JPEG"))
    yield "cmyk.jpg", bytes(cmyk)
    cmyk[cmyk.index(b"Adobe") + 11] = 2  # The colour transform.
    yield "ycck.jpg", bytes(cmyk)
    yield "padded.jpg", jpeg[:-2] + bytes(20) + jpeg[-2:] + b"a trailer"
    yield "scans100.jpg", jpeg_of_scans(100)
    lossy = encode(rgb, "WEBP")
    yield "lossy.webp", lossy
    yield "lossless.webp", encode(rgb, "WEBP", lossless=True)
    yield "lossy_alpha.webp", encode(rgba, "WEBP")
    yield "lossless_alpha.webp", encode(rgba, "WEBP", lossless=True)
    for kind in ("WEBP", "PNG"):
        yield f"animated.{kind.lower()}", encode(rgb, kind, save_all=True, append_images=[ImageOps.invert(rgb)])

    for orientation in range(1, 9):
        stored = rgb.transpose(Image.Transpose[STORED_AS[orientation]]) if orientation > 1 else rgb
        tags = exif(orientation, "<>"[orientation % 2])
        yield f"orientation{orientation}.jpg", encode(stored, "JPEG", exif=tags)
        yield f"orientation{orientation}.png", encode(stored, "PNG", exif=tags)
        yield f"orientation{orientation}.webp", encode(stored, "WEBP", exif=tags, lossless=True)
    header, rows = (WIDTH, HEIGHT, 8, 2, 0), png_rows(np.array(rgb), 8)
    yield "exif_last.png", png_file(header, rows, after=png_chunk(b"eXIf", exif(6)))
    yield "exif_out_of_range.jpg", encode(rgb, "JPEG", exif=exif(9))
    yield "exif_damaged.jpg", encode(rgb, "JPEG", exif=b"Exif\0\0MM\0*\xff\xff\xff\xff")
    other_metadata = jpeg_segment(0xE1, b"Not EXIF")
    yield "exif_second.jpg", jpeg[:2] + other_metadata + jpeg_segment(0xE1, exif(8)) + jpeg[2:]

    for kind in ("GIF", "TIFF", "BMP"):
        yield f"bad_format.{kind.lower()}", encode(rgb, kind)
    yield "bad_scans.jpg", jpeg_of_scans(101)
    yield "bad_short.jpg", jpeg[:-40] + jpeg[-2:]
    yield "bad_short.png", png_file(header, rows[:-1])
    yield "bad_checksum.png", png_file(header, rows, png_chunk(b"tRNS", bytes(6))[:-4] + bytes(4))
    yield "bad_pixels.webp", lossy[:26] + struct.pack("<HH", 2000, 2000) + lossy[30:]
    yield "bad_size.jpg", jpeg_of_scans(1, side=10001)
    yield "bad_size.png", png_file((10001, 10001, 8, 2, 0), rows)
    yield "bad_size.webp", lossy[:26] + struct.pack("<HH", 10001, 10001) + lossy[30:]
    yield "bad_side.png", png_file((2**31 - 1, 1, 8, 2, 0), rows)


def decode(data: bytes) -> Any:
    image: Any = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode == "I;16":  # Pillow would clip this, though it takes the high byte of every other 16-bit kind.
        image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def digest(image: Any) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("tests/data/images"))
    parser.add_argument("--random", type=int, default=30, help="how many random resizes to add")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)

    with (args.out / "decoded.txt").open("w") as out:
        for name, data in [*png_files(rng), *picture_files(rng)]:
            (args.out / name).write_bytes(data)
            if not name.startswith("bad_"):
                image = decode(data)
                print(name, *image.size, digest(image), file=out)

    noise = rng.bytes(128 * 128 * 3)
    (args.out / "noise.rgb").write_bytes(noise)
    with (args.out / "resized.txt").open("w") as out:
        for sizes in RESIZES + rng.integers(1, 129, (args.random, 4)).tolist():
            for name in ("BILINEAR", "BICUBIC", "LANCZOS"):
                resized = Image.frombytes("RGB", sizes[:2], noise).resize(sizes[2:], Image.Resampling[name])
                print(*sizes, name, digest(resized), file=out)


if __name__ == "__main__":
    main()
