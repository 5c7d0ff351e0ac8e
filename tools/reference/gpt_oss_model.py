"""Writes a tiny random gpt-oss checkpoint in 16 bits and in MXFP4, its logits, and llama.cpp's GGUF files of both.

    python -m tools.reference.gpt_oss_model LLAMA_CPP_SOURCE

The two have the same values. It fails unless switching off any one feature moves the logits well past the tolerances.
"""

import copy
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from tools.reference.converter import convert, find_converter
from tools.reference.expected_logits import scores, write
from tools.reference.family_models import COMMON, PLAIN, YARN, Keys
from tools.reference.judge import DATA, random_token_ids
from tools.reference.random_checkpoint import random_tensor
from tools.reference.tiny_models import check_that_mistakes_show

SCORED_TOKENS = 200
# The experts' down projections are square, as published, which hides a wrong orientation from any check of shapes.
SHAPE: Keys = COMMON | {
    "vocab_size": 384,  # For tiny-llama's tokenizer.
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "tie_word_embeddings": False,
    "rope_parameters": YARN | {"truncate": False},
}
CHANGES: list[Keys] = [
    {"num_experts_per_tok": 1},
    {"sliding_window": 22},
    {"rope_parameters": PLAIN},
    {"rope_parameters": YARN},
]


def random_blocks(name: str, shape: torch.Size) -> tuple[torch.Tensor, torch.Tensor]:
    """Gates and ups spread by about 5, so that the limit of 7 matters."""
    experts, inputs, outputs = shape
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    size, least = (experts, outputs, inputs // 32), 125 if "gate_up" in name else 118
    blocks = torch.randint(256, (*size, 16), generator=generator, dtype=torch.uint8)
    return blocks, torch.randint(least, least + 2, size, generator=generator, dtype=torch.uint8)


def random_weight(name: str, shape: torch.Size) -> torch.Tensor:
    if len(shape) == 3:
        return convert_moe_packed_tensors(*random_blocks(name, shape))
    if name.endswith("sinks"):
        return 4 + 5 * random_tensor(f"{name}.bias", tuple(shape), 0)
    if name.endswith("bias"):
        gain = 8 if name.endswith(("gate_up_proj_bias", "router.bias")) else 2
        return gain * random_tensor(f"{name}.bias", tuple(shape), 0)
    return (3 if "router" in name else 1) * random_tensor(name, tuple(shape), 0)


def build_model(keys: Keys) -> Any:
    config = transformers.AutoConfig.for_model("gpt_oss", **copy.deepcopy(SHAPE | keys))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for name, parameter in model.named_parameters():
        parameter.data = random_weight(name, parameter.shape).to(torch.bfloat16).float()
    return model.eval()


def mistaken_models() -> Iterator[tuple[str, Any]]:
    for change in CHANGES:
        yield str(change), build_model(change)
    model = build_model({})
    for layer in model.model.layers:
        layer.mlp.experts.limit = 1e9
    yield "nothing is clamped", model
    for kind in ("sinks", "router.bias", "gate_up_proj_bias", "down_proj_bias", *(f"{x}_proj.bias" for x in "qkvo")):
        model = build_model({})
        for name, parameter in model.named_parameters():
            if name.endswith(kind):
                parameter.data.fill_(-1e9 if kind == "sinks" else 0)
        yield f"{kind} ignored", model


def write_mxfp4(source: Path, folder: Path) -> None:
    tensors = safetensors.torch.load_file(source / "model.safetensors")
    for name in [name for name, tensor in tensors.items() if tensor.ndim == 3]:
        tensors[f"{name}_blocks"], tensors[f"{name}_scales"] = random_blocks(name, tensors.pop(name).shape)
    config = json.loads((source / "config.json").read_text()) | {"quantization_config": {"quant_method": "mxfp4"}}
    folder.mkdir(exist_ok=True)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def main() -> None:
    find_converter(__doc__)
    token_ids = random_token_ids(SCORED_TOKENS, COMMON["vocab_size"])
    folder, packed = DATA / "models/tiny-gpt_oss", DATA / "models/tiny-gpt_oss-mxfp4"
    build_model({}).to(torch.bfloat16).save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    write_mxfp4(folder, packed)
    write(folder.name, scores(folder, token_ids))
    for each in (folder, packed):
        convert(each, Path(f"{each}.gguf"))
    check_that_mistakes_show(folder, token_ids, mistaken_models())


if __name__ == "__main__":
    main()
