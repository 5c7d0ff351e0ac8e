"""Writes the tiny random checkpoints in tests/data/models. Run `expected_logits` afterwards.

    python -m tools.reference.tiny_models

It fails unless the mistakes that an engine is likely to make all move their logits well past the tolerances.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from tools.reference.accuracy import MAX_KL_RATIO, MAX_TOP_DIFFERENCE, Reference
from tools.reference.judge import DATA, load_model, logits_of, random_token_ids
from tools.reference.random_checkpoint import random_tensor

SAMPLE_TEXT = Path(__file__).with_name("sample_text.txt")
SCORED_TOKENS = {"tiny-llama": 1100, "tiny-llama-odd": 150}
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = """\
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
"""

CONFIGS: dict[str, dict[str, Any]] = {
    # Widths that the fused GPU kernels take.
    "tiny-llama": {
        "vocab_size": 384,
        "hidden_size": 64,
        "intermediate_size": 192,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 500000.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 512,
        },
        "tie_word_embeddings": True,
        "bos_token_id": None,
        "eos_token_id": SPECIAL_TOKENS.index("<|im_end|>"),
    },
    # Widths that leave remainders, and an epsilon large enough to matter.
    "tiny-llama-odd": {
        "vocab_size": 211,
        "hidden_size": 72,
        "intermediate_size": 172,
        "num_hidden_layers": 2,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 24,
        "max_position_embeddings": 512,
        "rms_norm_eps": 0.05,
        "rope_parameters": {"rope_type": "linear", "rope_theta": 10000.0, "factor": 2.0},
        "tie_word_embeddings": False,
        "attention_bias": True,
        "mlp_bias": True,
    },
}


def write_model(config: dict[str, Any], folder: Path) -> None:
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**config))
    for name, parameter in model.named_parameters():
        parameter.data = random_tensor(name, tuple(parameter.shape), seed=0)
    model.to(torch.bfloat16).save_pretrained(folder)


def write_tokenizer(vocab: int, folder: Path) -> None:
    tokenizer = tokenizers.ByteLevelBPETokenizer()  # type: ignore[attr-defined, unused-ignore]
    tokenizer.train([str(SAMPLE_TEXT)], vocab_size=vocab, special_tokens=SPECIAL_TOKENS, show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "chat_template": CHAT_TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")


def mistaken_models(folder: Path) -> Iterator[tuple[str, Any]]:
    """Models that compute what an engine with one mistake would."""
    model = load_model(folder, torch.float32)
    head_dim = model.config.head_dim
    for name, parameter in model.named_parameters():
        if "q_proj" in name or "k_proj" in name:
            pairs = parameter.data.unflatten(0, (-1, head_dim // 2, 2))
            parameter.data = pairs.transpose(1, 2).reshape(parameter.shape)
    yield "RoPE pairs neighbours", model

    model = load_model(folder, torch.float32)
    rope = model.model.rotary_emb
    rope.inv_freq, _ = rope.compute_default_rope_parameters(model.config)
    yield "RoPE scaling dropped", model

    for name, _ in list(model.named_parameters()):
        if name.endswith(("norm.weight", "bias")):
            model = load_model(folder, torch.float32)
            model.get_parameter(name).data.fill_(0 if name.endswith("bias") else 1)
            yield f"{name} ignored", model


def check_that_mistakes_show(folder: Path, token_ids: list[int], mistakes: Iterator[tuple[str, Any]]) -> None:
    model = load_model(folder, torch.float32)
    reference = Reference.from_logits(logits_of(model, token_ids).numpy())
    bf16_kl = reference.mean_bucket_kl(logits_of(load_model(folder, torch.bfloat16), token_ids).numpy())
    for mistake, model in mistakes:
        logits = logits_of(model, token_ids).numpy()
        top_excess = reference.worst_top_difference(logits) / MAX_TOP_DIFFERENCE
        kl_excess = reference.mean_bucket_kl(logits) / (MAX_KL_RATIO * bf16_kl)
        print(f"{folder.name}: {mistake}: {top_excess:.0f} and {kl_excess:.0f} times the top-5 and KL tolerances")
        if not (top_excess > 2 and kl_excess > 2):
            raise SystemExit("the tests could miss this mistake")


def main() -> None:
    for name, config in CONFIGS.items():
        folder = DATA / "models" / name
        write_model(config, folder)
        token_ids = random_token_ids(SCORED_TOKENS[name], config["vocab_size"])
        check_that_mistakes_show(folder, token_ids, mistaken_models(folder))
    write_tokenizer(CONFIGS["tiny-llama"]["vocab_size"], DATA / "models" / "tiny-llama")


if __name__ == "__main__":
    main()
