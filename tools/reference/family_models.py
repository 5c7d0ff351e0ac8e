"""Writes a tiny random checkpoint of each family to tests/data/models, and its logits to tests/data/expected.

    python -m tools.reference.family_models

It fails unless switching off any one feature moves the logits well past the tolerances.
"""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from tools.reference.accuracy import Reference
from tools.reference.expected_logits import scores, write
from tools.reference.judge import DATA, load_model, logits_of, random_token_ids
from tools.reference.random_checkpoint import random_tensor
from tools.reference.tiny_models import check_that_mistakes_show

Keys = dict[str, Any]

SCORED_TOKENS = 100
SHORT_LENGTH = 32
COMMON: Keys = {
    "vocab_size": 128,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "max_position_embeddings": 256,
    "sliding_window": 21,
    "tie_word_embeddings": True,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
PLAIN: Keys = {"rope_type": "default", "rope_theta": 1e4}
YARN = PLAIN | {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
TUNED_YARN = YARN | {"beta_fast": 4.0, "beta_slow": 2.0, "truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5}
LONGROPE = PLAIN | {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.75,
    "short_factor": [1 + i / 16 for i in range(24)],
    "long_factor": [2 + i / 2 for i in range(24)],
}
GEMMA3_ROPES: Keys = {
    "full_attention": {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0},
    "sliding_attention": PLAIN,
}
GRANITE: Keys = {
    "embedding_multiplier": 6.0,
    "attention_multiplier": 0.05,
    "residual_multiplier": 0.3,
    "logits_scaling": 1.5,
}
GRANITE_SHAPE: Keys = {"hidden_size": 128, "sliding_window": None}
GRANITE_CHANGES: list[Keys] = [*({key: 1.0} for key in GRANITE), {"attention_multiplier": 64**-0.5}]
NO_WINDOW: Keys = {"sliding_window": 256}
WIDER_WINDOW: Keys = {"sliding_window": 22}

# For each model_type: its config, then changes that each switch one feature off.
FAMILIES: dict[str, tuple[Keys, list[Keys]]] = {
    "mistral": ({"head_dim": 96, "num_key_value_heads": 2, "tie_word_embeddings": False}, [NO_WINDOW, WIDER_WINDOW]),
    "qwen2": (
        {"num_hidden_layers": 2, "use_sliding_window": True, "max_window_layers": 1, "rope_parameters": YARN},
        [
            {"use_sliding_window": False},
            {"max_window_layers": 0},
            {"rope_parameters": YARN | {"attention_factor": 1.0}},
            {"rope_parameters": YARN | {"factor": 1.0, "attention_factor": 1.1386}},
        ],
    ),
    "qwen3": (
        {"head_dim": 128, "attention_bias": True, "rope_parameters": TUNED_YARN},
        [{"rope_parameters": TUNED_YARN | change} for change in ({"truncate": True}, {"beta_fast": 32}, {"mscale": 1})],
    ),
    "gemma2": (
        {"head_dim": 256, "query_pre_attn_scalar": 144, "attn_logit_softcapping": 4.0, "final_logit_softcapping": 8.0},
        [
            NO_WINDOW,
            {"query_pre_attn_scalar": 256},
            {"attn_logit_softcapping": None},
            {"final_logit_softcapping": None},
            {"hidden_activation": "silu"},
        ],
    ),
    "gemma3_text": (
        {
            "num_hidden_layers": 2,
            "sliding_window_pattern": 2,
            "query_pre_attn_scalar": 24,
            "attn_logit_softcapping": 2.0,  # Which must have no effect.
            "final_logit_softcapping": 8.0,
            "rope_parameters": GEMMA3_ROPES,
        },
        [
            NO_WINDOW,
            {"query_pre_attn_scalar": 64},
            {"final_logit_softcapping": None},
            *({"rope_parameters": dict.fromkeys(GEMMA3_ROPES, rope)} for rope in GEMMA3_ROPES.values()),
        ],
    ),
    "phi3": (
        {"hidden_size": 128, "original_max_position_embeddings": SHORT_LENGTH, "rope_parameters": LONGROPE},
        [
            NO_WINDOW,
            {"rope_parameters": LONGROPE | {"long_factor": LONGROPE["short_factor"]}},
            {"rope_parameters": LONGROPE | {"attention_factor": 1.0}},
        ],
    ),
    "smollm3": (
        {"num_hidden_layers": 2, "no_rope_layer_interval": 2, "use_sliding_window": True},
        [NO_WINDOW, {"no_rope_layers": [1, 1], "layer_types": ["full_attention", "sliding_attention"]}],
    ),
    "granite": (GRANITE | GRANITE_SHAPE | {"rms_norm_eps": 0.5}, [*GRANITE_CHANGES, {"rms_norm_eps": 0.045}]),
    "granitemoehybrid": (
        GRANITE
        | GRANITE_SHAPE
        | {
            "shared_intermediate_size": 96,
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "layer_types": ["attention"],
            "position_embedding_type": "rope",
        },
        [*GRANITE_CHANGES, {"position_embedding_type": "nope"}],
    ),
}


def build_model(family: str, keys: Keys) -> Any:
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(COMMON | keys))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for name, parameter in model.named_parameters():
        tensor = random_tensor(name, tuple(parameter.shape), seed=0)
        parameter.data = (tensor - added_to(name, family)).to(torch.bfloat16).float()
    return model.eval()


def added_to(name: str, family: str) -> int:
    return int(family.startswith("gemma") and name.endswith("norm.weight"))


def mistaken_models(family: str) -> Iterator[tuple[str, Any]]:
    keys, changes = FAMILIES[family]
    for change in changes:
        yield str(change), build_model(family, keys | change)
    for name, _ in build_model(family, keys).named_parameters():
        if name.endswith(("norm.weight", "bias")):
            model = build_model(family, keys)
            model.get_parameter(name).data.fill_(0 if name.endswith("bias") else 1 - added_to(name, family))
            yield f"{name} ignored", model
    if family.startswith("gemma"):
        model = build_model(family, keys)
        model.model.embed_tokens.embed_scale.fill_(1)
        yield "embeddings not scaled", model


def longrope_values(folder: Path, token_ids: list[int]) -> Keys:
    """What passes without a cache give for each length, and so for each step of decoding."""

    def stepwise_logits(dtype: torch.dtype) -> Any:
        model = load_model(folder, dtype)
        short = logits_of(model, token_ids[:SHORT_LENGTH])
        return torch.cat([short, logits_of(model, token_ids)[SHORT_LENGTH:]]).numpy()

    reference = Reference.from_logits(stepwise_logits(torch.float32))
    model = load_model(folder, torch.float32)
    prompt = token_ids[: SHORT_LENGTH - 4]
    answer: list[int] = []
    logprobs = []
    for _ in range(10):
        best = logits_of(model, prompt + answer)[-1].log_softmax(0).max(0)
        answer.append(int(best.indices))
        logprobs.append(float(best.values))
    return {
        "stepwise": {
            "bf16_bucket_kl": reference.mean_bucket_kl(stepwise_logits(torch.bfloat16)),
            "top_ids": reference.top_ids.tolist(),
            "logprobs": reference.logprobs.round(7).tolist(),
        },
        "greedy": {"prompt": prompt, "token_ids": answer, "logprobs": logprobs},
    }


def main() -> None:
    token_ids = random_token_ids(SCORED_TOKENS, COMMON["vocab_size"])
    for family, (keys, _) in FAMILIES.items():
        folder = DATA / "models" / f"tiny-{family}"
        build_model(family, keys).to(torch.bfloat16).save_pretrained(folder)
        (folder / "generation_config.json").unlink()
        write(folder.name, scores(folder, token_ids) | (longrope_values(folder, token_ids) if family == "phi3" else {}))
    for family in FAMILIES:
        check_that_mistakes_show(DATA / "models" / f"tiny-{family}", token_ids, mistaken_models(family))


if __name__ == "__main__":
    main()
