"""Compares rote with transformers on image prompts, and exits with 1 if they differ.

    python -m tools.reference.compare_vision bazel-bin/rote logits smolvlm-256m
    python -m tools.reference.compare_vision bazel-bin/rote answers MODEL_FOLDER PICTURE...

`logits` writes a checkpoint with random weights, needs no network, and takes the GPU if there is one. `answers` checks
prompt ids, pixels and greedy answers on the CPU, and needs //tools/reference:write_tiles built beside rote.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from tools.reference.compare import check_variant, run_transformers
from tools.reference.judge import load_model
from tools.reference.pictures import write_pattern
from tools.reference.vision_models import PROMPT, SHAPES, greedy_answer, preprocess, with_random_tail, write_checkpoint

ANSWER_PROMPT = "Describe this image."
ANSWER_TOKENS = 24


def compare_logits(args: argparse.Namespace) -> Iterator[tuple[bool, str]]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        write_checkpoint(SHAPES[args.shape], folder, device)
        picture = write_pattern(folder, 640, 480)
        prompt_ids, pixels = preprocess(folder, [picture], PROMPT)
        token_ids = with_random_tail(prompt_ids, 100)
        reference, own_kl = run_transformers(folder, token_ids, device, pixels)
        torch.cuda.empty_cache()  # rote needs the memory.
        print(f"{pixels.shape[1]} tiles, {len(token_ids)} tokens; transformers' 16-bit KL {own_kl:.2e}")
        score = [str(args.rote.absolute()), "score", "-m", str(folder), "--device", device, "--image", str(picture)]
        score += ["--token-ids", ",".join(map(str, token_ids))]
        for variant in args.variant or ["", "--prefill-chunk 100", "--stepwise", "--attention general"]:
            passed, figures = check_variant(score + shlex.split(variant), reference, own_kl)
            yield passed, f"{figures}  [{variant}]"


def compare_answers(args: argparse.Namespace) -> Iterator[tuple[bool, str]]:
    def output_of(*command: object, stdin: str = "") -> bytes:
        return subprocess.run(list(map(str, command)), input=stdin.encode(), stdout=subprocess.PIPE, check=True).stdout

    model = load_model(args.model, torch.float32)
    expected = {}
    for picture in args.pictures:
        prompt_ids, pixels = preprocess(args.model, [picture], ANSWER_PROMPT)
        expected[picture] = prompt_ids, greedy_answer(model, prompt_ids, pixels, ANSWER_TOKENS)
        print(f"{picture.name}: transformers answers {expected[picture][1]}", flush=True)
    del model

    for picture, (prompt_ids, answer) in expected.items():
        flags = ["-m", args.model, "--image", picture]
        ids = output_of(args.rote, "tokenize", "--chat", *flags, stdin=json.dumps({"prompt": ANSWER_PROMPT}))
        yield json.loads(ids) == prompt_ids, f"{picture.name}: {len(prompt_ids)} prompt ids"

        _, levels = preprocess(args.model, [picture], ANSWER_PROMPT, do_rescale=False, do_normalize=False)
        tiles = np.frombuffer(
            output_of(args.rote.parent / "tools/reference/write_tiles", args.model, picture), np.uint8
        )
        worst = np.abs(levels[0].permute(0, 2, 3, 1).flatten().float().numpy() - tiles).max()
        yield worst <= 1, f"{picture.name}: {levels.shape[1]} tiles differ by at most {worst:g} levels"

        run = [args.rote, "run", "-q", "--json", "--device", "cpu", "-n", ANSWER_TOKENS, *flags, ANSWER_PROMPT]
        result = json.loads(output_of(*run))
        yield result["token_ids"] == answer, f"{picture.name}: {len(answer)} greedy tokens, {result['text']!r}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rote", type=Path)
    modes = parser.add_subparsers(required=True)
    logits = modes.add_parser("logits")
    logits.add_argument("shape", choices=SHAPES)
    logits.add_argument("--variant", action="append", metavar="FLAGS", help="more flags for rote (default: four sets)")
    logits.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the checkpoint and its picture here")
    logits.set_defaults(compare=compare_logits)
    answers = modes.add_parser("answers")
    answers.add_argument("model", type=Path)
    answers.add_argument("pictures", type=Path, nargs="+")
    answers.set_defaults(compare=compare_answers)
    args = parser.parse_args()

    all_passed = True
    for passed, figures in args.compare(args):
        print(f"{'PASS' if passed else 'FAIL'}  {figures}", flush=True)
        all_passed &= bool(passed)
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(main())
