"""Converts SmolLM2-135M-Instruct to Q8_0, Q4_K_M and IQ4_XS with llama.cpp's own tools, and runs `compare` on each.

python -m tools.reference.smollm2_gguf bazel-bin/rote MODEL_FOLDER LLAMA_CPP_SOURCE LLAMA_QUANTIZE OUTPUT_FOLDER
"""

import argparse
import subprocess
import sys
from pathlib import Path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("rote", "model", "source", "quantize", "output"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()

    unquantised = args.output / "smollm2-bf16.gguf"
    if not unquantised.exists():
        convert = [sys.executable, args.source / "convert_hf_to_gguf.py", args.model]
        subprocess.run([*convert, "--outtype", "bf16", "--outfile", unquantised], check=True)
    worst = 0
    for kind in ("Q8_0", "Q4_K_M", "IQ4_XS"):
        path = args.output / f"smollm2-{kind}.gguf"
        if not path.exists():
            subprocess.run([args.quantize, unquantised, path, kind], check=True)
        compare = [sys.executable, "-m", "tools.reference.compare", args.rote, path, "--smollm2-text"]
        worst |= subprocess.run(compare).returncode != 0
    return worst


if __name__ == "__main__":
    sys.exit(main())
