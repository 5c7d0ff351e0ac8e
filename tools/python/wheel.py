"""Packs a bundle and the module `rote` into a wheel. It is also the back end with which pip builds the checkout.

python -m tools.python.wheel BUNDLE OUT_DIR
"""

import base64
import hashlib
import os
import platform
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
# The same tokens rest on cuBLAS's order of summation, which is tested in this version.
METADATA = """\
Metadata-Version: 2.4
Name: rote
Version: {version}
Summary: Runs open language models on a GPU or the CPU, and gives the same tokens every time
Requires-Python: >=3.10
License-File: LICENSE
Provides-Extra: cuda
Requires-Dist: nvidia-cublas==13.1.*; extra == "cuda"
Description-Content-Type: text/markdown

"""


def files_under(folder: Path, name: str, pattern: str = "**/*") -> dict[str, bytes]:
    paths = sorted(path for path in folder.glob(pattern) if path.is_file())
    return {f"{name}/{path.relative_to(folder)}": path.read_bytes() for path in paths}


def record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(content)}\n"


def pack(bundle: Path, out: Path) -> Path:
    version = subprocess.check_output([bundle / "bin/rote", "--version"], text=True).split()[1]
    tag = f"py3-none-manylinux_{platform.libc_ver()[1].replace('.', '_')}_{platform.machine()}"
    info = f"rote-{version}.dist-info"
    files = files_under(ROOT / "tools/python/rote", "rote", "*.py") | {"rote/py.typed": b""}
    files |= files_under(bundle / "bin", "rote/bin") | files_under(bundle / "lib", "rote/lib")
    files |= files_under(bundle / "licences", f"{info}/licenses") | files_under(ROOT, f"{info}/licenses", "LICENSE")
    files[f"{info}/METADATA"] = METADATA.format(version=version).encode() + (ROOT / "README.md").read_bytes()
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: rote\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    files[f"{info}/entry_points.txt"] = b"[console_scripts]\nrote = rote.__main__:main\n"
    files[f"{info}/RECORD"] = ("".join(record_line(*file) for file in files.items()) + f"{info}/RECORD,,\n").encode()

    path = out / f"rote-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if name.startswith("rote/bin/") else 0o100644) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return path


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        # pip deletes its clone, so Bazel's server and outputs should not outlast the build.
        is_clone = not (ROOT / "bazel-bin").exists()
        env = os.environ | ({"ROTE_OUTPUT_BASE": f"{scratch}/bazel"} if is_clone else {})
        try:
            subprocess.run([ROOT / "tools/bundle", f"{scratch}/bundle"], env=env, check=True)
        finally:
            if is_clone:
                subprocess.run([ROOT / "tools/bazel", "clean", "--expunge"], env=env, check=False)
        return pack(Path(scratch, "bundle"), Path(wheel_directory)).name


if __name__ == "__main__":
    print(pack(*map(Path, sys.argv[1:])))
