"""Times a job of 64 pictures of 896 x 896 beside transformers' vision tower alone, in bf16 on a GPU.

    python -m tools.bench.towers ROTE gemma3|qwen3_5 [--keep FOLDER]

The tower has its published shape and random weights, and a small language model follows it. rote's time runs from
the first row to the last: it reads and decodes the files, and answers each with 8 tokens. transformers starts from
pixels on the GPU, is warmed up, and gets its best batch size.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from tools.bench.engines import name_values
from tools.reference.judge import DATA
from tools.reference.pictures import write_png

PICTURES, SIDE, ANSWER_TOKENS = 64, 896, 8
TEXT = {"hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 12, "vocab_size": 32768}
TOWER = {"hidden_size": 1152, "intermediate_size": 4304}
CONFIGS: dict[str, dict[str, Any]] = {
    "gemma3": {
        "text_config": TEXT | {"num_attention_heads": 4, "num_key_value_heads": 1},
        "vision_config": TOWER
        | {
            "num_hidden_layers": 27,
            "num_attention_heads": 16,
            "image_size": SIDE,
            "patch_size": 14,
            "vision_use_head": False,
        },
        "image_token_index": 320,
    },
    "qwen3_5": {
        "text_config": TEXT | {"num_attention_heads": 4, "num_key_value_heads": 1, "linear_num_value_heads": 16},
        "vision_config": TOWER | {"out_hidden_size": TEXT["hidden_size"]},
        "image_token_id": 3,
    },
}
PROCESSORS = {
    "gemma3": {"size": {"height": SIDE, "width": SIDE}},
    "qwen3_5": {"size": {"shortest_edge": 1 << 16, "longest_edge": 1 << 24}},
}


def write_model(family: str, folder: Path) -> Any:
    """With the tokenizer and template of the tests' tiny model."""
    config = transformers.AutoConfig.for_model(family, **CONFIGS[family])
    with torch.device("cuda"):
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    for pattern in ("tokenizer*.json", "chat_template.json"):
        for path in (DATA / f"models/tiny-{family}").glob(pattern):
            shutil.copyfile(path, folder / path.name)
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSORS[family]))
    return model.eval()


def write_rows(folder: Path) -> Path:
    y, x = np.mgrid[:SIDE, :SIDE]
    bands = np.stack([x * y // 500, x + y, x * x // 700], axis=-1).astype(np.uint8)
    rows = []
    for index in range(PICTURES):
        picture = write_png(folder / f"{index}.png", bands + np.uint8(index))
        rows.append(json.dumps({"prompt": "What is this?", "images": [picture.name]}) + "\n")
    (folder / "rows.jsonl").write_text("".join(rows))
    return folder / "rows.jsonl"


def tower_seconds(family: str, model: Any, batch: int) -> float:
    def noise(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda")

    if family == "gemma3":
        tower, inputs = model.model.vision_tower, [noise(batch, 3, SIDE, SIDE)]
    else:
        grids = torch.tensor([[1, SIDE // 16, SIDE // 16]] * batch, device="cuda")
        tower, inputs = model.model.visual, [noise(batch * (SIDE // 16) ** 2, 3 * 2 * 16 * 16), grids]
    with torch.no_grad():
        tower(*inputs)
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(PICTURES // batch):
            tower(*inputs)
        torch.cuda.synchronize()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rote", type=Path)
    parser.add_argument("family", choices=CONFIGS)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the model and the rows here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        model = write_model(args.family, folder)
        peer = min(tower_seconds(args.family, model, batch) for batch in (1, 8))
        torch.cuda.empty_cache()
        command = [args.rote.absolute(), "batch", write_rows(folder), "-m", folder, "-n", ANSWER_TOKENS, "--ignore-eos"]
        run = subprocess.run([*map(str, command), "--stats"], capture_output=True, text=True)
    if run.returncode != 0:
        raise SystemExit(run.stderr)
    own = PICTURES * ANSWER_TOKENS / float(name_values(run.stderr)["output_tokens_per_second"])
    print(f"ms a picture: rote's job {1e3 * own / PICTURES:.1f}, the tower alone {1e3 * peer / PICTURES:.1f}")


if __name__ == "__main__":
    main()
