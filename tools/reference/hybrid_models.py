"""Writes tiny random checkpoints with experts or recurrent layers, their logits, and llama.cpp's GGUF files of them.

    python -m tools.reference.hybrid_models LLAMA_CPP_SOURCE

It fails unless switching off any one feature moves the logits well past the tolerances.
"""

import copy
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

from tools.reference.converter import convert, find_converter
from tools.reference.expected_logits import scores, write
from tools.reference.family_models import COMMON, PLAIN, Keys
from tools.reference.judge import DATA, random_token_ids
from tools.reference.random_checkpoint import qwen3_5_adds_one, random_hybrid_tensor, random_qwen3_5_tensor
from tools.reference.tiny_models import check_that_mistakes_show

SCORED_TOKENS = 200  # transformers takes them in chunks of 64.
SHAPE: Keys = COMMON | {"head_dim": 32, "sliding_window": None, "num_hidden_layers": 2}
EXPERTS: Keys = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
HYBRID: Keys = {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 24,
    "linear_value_head_dim": 16,
    "rope_parameters": PLAIN | {"partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1], "mrope_interleaved": True},
}
WHOLE_ROPE: Keys = {"rope_parameters": HYBRID["rope_parameters"] | {"partial_rotary_factor": 1.0}}
ONE_EXPERT: Keys = {"num_experts_per_tok": 1}

# For each model_type: its config, then changes that each switch one feature off.
FAMILIES: dict[str, tuple[Keys, list[Keys]]] = {
    "qwen3_moe": (EXPERTS | {"mlp_only_layers": [1]}, [ONE_EXPERT, {"norm_topk_prob": True}]),
    "qwen3_5_text": (
        HYBRID | {"num_hidden_layers": 3, "layer_types": ["linear_attention", "full_attention", "linear_attention"]},
        [WHOLE_ROPE],
    ),
    "qwen3_5_moe_text": (
        HYBRID
        | EXPERTS
        | {
            "layer_types": ["linear_attention", "full_attention"],
            "linear_num_value_heads": 4,
            "linear_value_head_dim": 72,
            "num_experts_per_tok": 3,
            "vocab_size": 384,  # For tiny-llama's tokenizer.
            "hidden_size": 32,
            "shared_expert_intermediate_size": 64,
            "tie_word_embeddings": False,
        },
        [WHOLE_ROPE, ONE_EXPERT],
    ),
}
# What GGUF can say of tiny-qwen3_moe.
FIRST_LAYER: Keys = {"num_hidden_layers": 1, "mlp_only_layers": [], "norm_topk_prob": True}


def build_model(family: str, keys: Keys) -> Any:
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(SHAPE | keys))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    draw = random_qwen3_5_tensor if family.startswith("qwen3_5") else random_hybrid_tensor
    for name, parameter in model.named_parameters():
        parameter.data = draw(name, tuple(parameter.shape), 0).to(torch.bfloat16).float()
    return model.eval()


def mistaken_models(family: str) -> Iterator[tuple[str, Any]]:
    keys, changes = FAMILIES[family]
    for change in changes:
        yield str(change), build_model(family, keys | change)
    steering = ("norm.weight", "A_log", "dt_bias", "in_proj_a.weight", "in_proj_b.weight", "gate.weight")
    for name, _ in build_model(family, keys).named_parameters():
        if name.endswith(steering):
            model = build_model(family, keys)
            adds_one = family.startswith("qwen3_5") and qwen3_5_adds_one(name)
            model.get_parameter(name).data.fill_(int(name.endswith("norm.weight") and not adds_one))
            yield f"{name} ignored", model


def add_draft_head(tensors: dict[str, torch.Tensor], config: Keys) -> None:
    config["mtp_num_hidden_layers"] = 1
    for name, tensor in list(tensors.items()):
        if ".layers.1." in name:
            tensors["mtp.layers.0." + name.split(".layers.1.")[1]] = tensor.clone()
    hidden = config["hidden_size"]
    tensors["mtp.fc.weight"] = torch.ones(hidden, 2 * hidden)
    for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
        tensors[f"mtp.{name}.weight"] = torch.ones(hidden)


def write_gguf(folder: Path, family: str) -> None:
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    if family == "qwen3_moe":
        config |= FIRST_LAYER
        tensors = {name: tensor for name, tensor in tensors.items() if ".layers.1." not in name}
    else:
        add_draft_head(tensors, config)
    with tempfile.TemporaryDirectory() as scratch:
        safetensors.torch.save_file(tensors, Path(scratch) / "model.safetensors")
        (Path(scratch) / "config.json").write_text(json.dumps(config))
        convert(Path(scratch), Path(f"{folder}.gguf"))


def main() -> None:
    find_converter(__doc__)
    token_ids = random_token_ids(SCORED_TOKENS, COMMON["vocab_size"])
    for family, (keys, _) in FAMILIES.items():
        folder = DATA / "models" / f"tiny-{family}"
        build_model(family, keys).to(torch.bfloat16).save_pretrained(folder)
        (folder / "generation_config.json").unlink()
        write(folder.name, scores(folder, token_ids))
        write_gguf(folder, family)
    for family in FAMILIES:
        check_that_mistakes_show(DATA / "models" / f"tiny-{family}", token_ids, mistaken_models(family))


if __name__ == "__main__":
    main()
