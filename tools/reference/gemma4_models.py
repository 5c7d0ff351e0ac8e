"""Writes two tiny random Gemma 4 checkpoints, their logits, and llama.cpp's GGUF files of them.

    python -m tools.reference.gemma4_models LLAMA_CPP_SOURCE

Between them they have every feature. It fails unless switching off any one moves the logits well past the tolerances.
"""

import copy
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from tools.reference.converter import convert, find_converter
from tools.reference.expected_logits import scores, write
from tools.reference.family_models import COMMON, PLAIN, Keys
from tools.reference.judge import DATA, random_token_ids
from tools.reference.random_checkpoint import random_gemma4_tensor
from tools.reference.tiny_models import check_that_mistakes_show

SCORED_TOKENS = 200
SLIDING, FULL = "sliding_attention", "full_attention"
PROPORTIONAL: Keys = {"rope_type": "proportional", "rope_theta": 100.0, "partial_rotary_factor": 0.25}
SHAPE: Keys = COMMON | {
    "hidden_size": 32,
    "head_dim": 32,
    "vocab_size_per_layer_input": COMMON["vocab_size"],
    "final_logit_softcapping": 8.0,
    "rope_parameters": {SLIDING: PLAIN, FULL: PROPORTIONAL},
}
COMMON_CHANGES: list[Keys] = [
    {"final_logit_softcapping": None},
    {"sliding_window": 22},
    {"rope_parameters": {SLIDING: PLAIN, FULL: PROPORTIONAL | {"partial_rotary_factor": 1.0}}},
]

# For each checkpoint: its config, then changes that each switch one feature off.
MODELS: dict[str, tuple[Keys, list[Keys]]] = {
    # Like E2B.
    "tiny-gemma4_text": (
        {
            "num_hidden_layers": 5,
            "layer_types": [SLIDING, FULL, SLIDING, SLIDING, FULL],
            "global_head_dim": 64,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 32,
        },
        [{"num_kv_shared_layers": 0}, {"hidden_size_per_layer_input": 0}],
    ),
    # Like 26B-A4B.
    "tiny-gemma4_moe": (
        {
            "num_hidden_layers": 2,
            "layer_types": [SLIDING, FULL],
            "vocab_size": 384,  # For tiny-llama's tokenizer.
            "num_key_value_heads": 2,
            "num_global_key_value_heads": 1,
            "attention_k_eq_v": True,
            "hidden_size_per_layer_input": 0,
            "enable_moe_block": True,
            "num_experts": 4,
            "top_k_experts": 2,
            "moe_intermediate_size": 32,
        },
        [{"top_k_experts": 1}, {"enable_moe_block": False}, {"attention_k_eq_v": False}],
    ),
}


def build_model(keys: Keys) -> Any:
    config = transformers.AutoConfig.for_model("gemma4_text", **copy.deepcopy(SHAPE | keys))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for name, tensor in model.model.state_dict(prefix="model.").items():
        tensor.copy_(random_gemma4_tensor(name, tuple(tensor.shape), 0).to(torch.bfloat16))
    return model.eval()


def mistaken_models(keys: Keys, changes: list[Keys]) -> Iterator[tuple[str, Any]]:
    for change in COMMON_CHANGES + changes:
        yield str(change), build_model(keys | change)
    model = build_model(keys)
    for layer in model.model.layers:
        layer.self_attn.v_norm = torch.nn.Identity()
    yield "values are not normalised", model

    # Each kind of vector, in all layers at once.
    vectors = {name.split(".", 3)[-1] for name, tensor in build_model(keys).state_dict().items() if tensor.ndim == 1}
    for kind in sorted(vectors):
        model = build_model(keys)
        for name, tensor in model.state_dict().items():
            if name.split(".", 3)[-1] == kind and tensor.ndim == 1:
                tensor.fill_(1)
        yield f"{kind} ignored", model


def write_gguf(folder: Path) -> None:
    """The converter cuts the embeddings to the size of a tokenizer.json."""
    vocab = json.loads((folder / "config.json").read_text())["vocab_size"]
    with tempfile.TemporaryDirectory() as scratch:
        source = shutil.copytree(folder, Path(scratch) / folder.name)
        tokens = {"model": {"vocab": {str(token): token for token in range(vocab)}}, "added_tokens": []}
        (source / "tokenizer.json").write_text(json.dumps(tokens))
        convert(source, Path(f"{folder}.gguf"))


def main() -> None:
    find_converter(__doc__)
    token_ids = random_token_ids(SCORED_TOKENS, COMMON["vocab_size"])
    for name, (keys, _) in MODELS.items():
        folder = DATA / "models" / name
        build_model(keys).to(torch.bfloat16).save_pretrained(folder)
        (folder / "generation_config.json").unlink()
        write(name, scores(folder, token_ids))
        write_gguf(folder)
    for name, (keys, changes) in MODELS.items():
        check_that_mistakes_show(DATA / "models" / name, token_ids, mistaken_models(keys, changes))


if __name__ == "__main__":
    main()
