"""Compares rote's logits with those of transformers at every position, and exits with 1 if a variant fails.

    python -m tools.reference.compare bazel-bin/rote MODEL_FOLDER --tokens 4000 \\
        --variant= --variant=--stepwise --variant="--attention general"

With --smollm2-text the model may be a .gguf file, which needs the gguf package.
With --format it runs a quantised copy of the folder, against the same weights dequantised.
With --chats it also compares greedy answers, on the CPU.
Variants whose logits have the same bits print the same checksum.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import torch

from tools.reference.accuracy import MAX_KL_RATIO, MAX_QUANTISED_KL, MAX_TOP_DIFFERENCE, TOP
from tools.reference.expected_logits import TEXT_TOKENS, greedy_answers, load_tokenizer
from tools.reference.judge import (
    DATA,
    load_gguf_model,
    load_model,
    load_with_weights,
    logits_of,
    random_token_ids,
    round_inputs_to_fp8,
)
from tools.reference.quantised_folder import write_folder
from tools.reference.quantised_formats import FORMATS
from tools.reference.tiny_models import SAMPLE_TEXT

DTYPES = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}
ROWS_AT_ONCE = 128  # Bounds the float64 copies.


@dataclass(frozen=True)
class Distance:
    worst_top_difference: float
    mean_kl: float
    checksum: int


def measure(reference: torch.Tensor, logits: torch.Tensor) -> Distance:
    """Works on the reference's device. A NaN or an infinity in the logits makes both measures NaN."""
    top_differences, kls, checksum = [], [], 0
    for expected_rows, rows in zip(reference.split(ROWS_AT_ONCE), logits.split(ROWS_AT_ONCE), strict=True):
        rows = rows.to(reference.device)
        expected = expected_rows.double().log_softmax(-1)
        differences = expected - rows.where(rows.isfinite(), torch.nan).double().log_softmax(-1)
        top_differences.append(differences.gather(-1, expected.topk(TOP).indices).abs().max())
        kls.append((expected.exp() * differences).sum(-1))
        checksum = (checksum * 31 + int(rows.view(torch.int32).sum())) % 2**32
    return Distance(float(torch.stack(top_differences).max()), float(torch.cat(kls).mean()), checksum)


def stored_dtype(folder: Path) -> torch.dtype:
    """That of the layers' matrices, whatever config.json says."""
    for path in sorted(folder.glob("model*.safetensors")):
        with safetensors.safe_open(path, "pt") as file:  # type: ignore[no-untyped-call, unused-ignore]
            for name in file.keys():  # noqa: SIM118 (it is not a dictionary)
                if name.endswith("_proj.weight"):
                    return DTYPES[file.get_slice(name).get_dtype()]
    raise SystemExit(f"{folder} has no weights")


def is_quantised(model: Path) -> bool:
    if model.suffix != ".gguf":
        return "quantization_config" in json.loads((model / "config.json").read_text())
    import gguf  # Folders need no such package.

    return any(tensor.tensor_type.name not in DTYPES for tensor in gguf.GGUFReader(model).tensors)


def run_transformers(
    folder: Path, token_ids: list[int], device: str, pixels: torch.Tensor | None = None
) -> tuple[torch.Tensor, float | None]:
    """The float32 logits, and for a 16-bit model the mean KL divergence of a run in that type."""
    if folder.suffix == ".gguf":
        return logits_of(load_gguf_model(folder).to(device), token_ids), None
    dtype = stored_dtype(folder)
    model = load_model(folder, dtype).to(device)
    if dtype == torch.float32:
        return logits_of(model, token_ids, pixels), None
    rounded = logits_of(model, token_ids, pixels)
    # Widening is exact, and the RoPE frequencies were loaded as float32.
    reference = logits_of(model.float(), token_ids, pixels)
    return reference, measure(reference, rounded).mean_kl


def run_quantised(
    source: Path, name: str, folder: Path, token_ids: list[int], device: str
) -> tuple[torch.Tensor, float | None]:
    """Writes the folder. Gives the float32 logits, and for FP8 the mean KL divergence of a run with FP8 activations."""
    model = load_with_weights(source, write_folder(source, name, folder)).to(device)
    reference = logits_of(model, token_ids)
    if "fp8" not in name:
        return reference, None
    round_inputs_to_fp8(model)
    return reference, measure(reference, logits_of(model, token_ids)).mean_kl


def check_variant(command: list[str], reference: torch.Tensor, own_kl: float | None) -> tuple[bool, str]:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "logits.npy"
        run = subprocess.run([*command, "--logits", path], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        if run.returncode != 0:
            return False, f"rote exited with {run.returncode}"
        logits = torch.from_numpy(np.load(path, mmap_mode="c"))
        if logits.shape != reference.shape or logits.dtype != torch.float32:
            return False, f"the logits are {logits.dtype} {list(logits.shape)}, not float32 {list(reference.shape)}"
        distance = measure(reference, logits)
    if own_kl is not None and command[command.index("--device") + 1] != "cpu":
        passed, rule = distance.mean_kl <= MAX_KL_RATIO * own_kl, f"ratio <= {MAX_KL_RATIO}"
    elif is_quantised(Path(command[command.index("-m") + 1])):
        passed, rule = distance.mean_kl < MAX_QUANTISED_KL, f"KL < {MAX_QUANTISED_KL}"
    else:
        passed, rule = distance.worst_top_difference < MAX_TOP_DIFFERENCE, f"top-5 < {MAX_TOP_DIFFERENCE}"
    ratio = f"{distance.mean_kl / own_kl:.3f}" if own_kl else "-"
    return passed, (
        f"top-5 {distance.worst_top_difference:.2e}  KL {distance.mean_kl:.2e}  ratio {ratio}  "
        f"checksum {distance.checksum:08x}  needs {rule}"
    )


def check_chats(rote: Path, folder: Path) -> bool:
    all_passed = True
    for answer in greedy_answers(folder):
        flags = ["--device", "cpu", "--json", "--temperature", "0", "-n", str(answer["max_tokens"])]
        run = subprocess.run(
            [rote.absolute(), "run", "-m", folder, *flags, answer["prompt"]],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
        )
        passed = json.loads(run.stdout)["token_ids"] == answer["token_ids"]
        print(f"{'PASS' if passed else 'FAIL'}  {len(answer['token_ids'])} tokens  [{answer['prompt']}]", flush=True)
        all_passed &= passed
    return all_passed


def main(scratch: Path) -> int:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rote", type=Path)
    parser.add_argument("model", type=Path)
    tokens = parser.add_mutually_exclusive_group(required=True)
    tokens.add_argument("--tokens", type=int, metavar="COUNT", help="score this many random tokens")
    tokens.add_argument("--smollm2-text", action="store_true", help="score the committed text, in SmolLM2's tokens")
    tokens.add_argument("--text", action="store_true", help="score the committed text, in the model's own tokens")
    parser.add_argument("--format", choices=FORMATS, help="quantise the layers' matrices first")
    parser.add_argument("--chats", action="store_true", help="also compare the greedy answers to five chats")
    parser.add_argument(
        "--variant",
        action="append",
        metavar="FLAGS",
        help=f"more flags for rote, which gets `--device {device}` unless they name one (default: both paths)",
    )
    args = parser.parse_args()

    if args.smollm2_text:
        token_ids = json.loads((DATA / "expected" / "smollm2-135m-instruct.json").read_text())["token_ids"]
    elif args.model.suffix == ".gguf":
        parser.error("a .gguf file needs --smollm2-text: the tolerance for quantised weights is for real text")
    elif args.text:
        token_ids = load_tokenizer(args.model).encode(2 * SAMPLE_TEXT.read_text())[:TEXT_TOKENS]
    else:
        token_ids = random_token_ids(args.tokens, json.loads((args.model / "config.json").read_text())["vocab_size"])
    if args.format:
        source, args.model = args.model, scratch / args.format
        reference, own_kl = run_quantised(source, args.format, args.model, token_ids, device)
    else:
        reference, own_kl = run_transformers(args.model, token_ids, device)
    torch.cuda.empty_cache()  # rote needs the memory.
    print(f"{args.model}: {len(token_ids)} tokens", f"; transformers' own KL {own_kl:.2e}" if own_kl else "", sep="")

    score = [str(args.rote.absolute()), "score", "-m", str(args.model), "--token-ids", ",".join(map(str, token_ids))]
    all_passed = not args.chats or check_chats(args.rote, args.model)
    for variant in args.variant or ["", "--stepwise"]:
        flags = shlex.split(variant.replace("--device=", "--device "))
        flags += [] if "--device" in flags else ["--device", device]
        passed, figures = check_variant(score + flags, reference, own_kl)
        print(f"{'PASS' if passed else 'FAIL'}  {figures}  [{shlex.join(flags)}]", flush=True)
        all_passed &= passed
    return 0 if all_passed else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
