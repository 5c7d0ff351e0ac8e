"""Writes LoRA adapters of tiny-llama with PEFT, and what transformers computes with each.

python -m tools.reference.adapters
"""

import json
from typing import Any

import peft
import torch

from tools.reference.accuracy import Reference
from tools.reference.judge import DATA, load_model, logits_of, random_token_ids

BASE = DATA / "models/tiny-llama"
TOKENS = 48
ADAPTERS: dict[str, dict[str, Any]] = {
    "plain": {"r": 4, "lora_alpha": 8, "target_modules": ["q_proj", "v_proj"]},
    "full": {
        "r": 4,
        "lora_alpha": 3,
        "use_rslora": True,
        "target_modules": ["embed_tokens", "k_proj", "o_proj", "gate_proj", "up_proj", "down_proj"],
        "rank_pattern": {"down_proj": 2, "layers.1.self_attn.k_proj": 6},
        "alpha_pattern": {"up_proj": 9, "layers.0.self_attn.o_proj": 1},
        "modules_to_save": ["lm_head", "post_attention_layernorm"],
    },
}


def write_adapter(name: str, settings: dict[str, Any]) -> None:
    torch.manual_seed(0)
    model = peft.get_peft_model(load_model(BASE, torch.float32), peft.LoraConfig(task_type="CAUSAL_LM", **settings))
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data = 0.5 * parameter.data + 0.08 * torch.randn_like(parameter)
    folder = DATA / f"models/tiny-llama-lora-{name}"
    model.peft_config["default"].base_model_name_or_path = "org/model"
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()

    def logits(dtype: torch.dtype) -> Any:
        return logits_of(peft.PeftModel.from_pretrained(load_model(BASE, dtype), folder), token_ids).numpy()

    token_ids = random_token_ids(TOKENS, model.config.vocab_size)
    reference = Reference.from_logits(logits(torch.float32))
    expected = {
        "bf16_bucket_kl": reference.mean_bucket_kl(logits(torch.bfloat16)),
        "token_ids": token_ids,
        "top_ids": reference.top_ids.tolist(),
        "logprobs": reference.logprobs.round(7).tolist(),
    }
    (DATA / f"expected/{folder.name}.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    for name, settings in ADAPTERS.items():
        write_adapter(name, settings)
