"""Gives tiny-qwen3_5_text a random draft head, and computes the head's logits in NumPy.

    python -m tools.reference.draft_head LLAMA_CPP_SOURCE

transformers has no such head, so it only supplies the model's final states.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import transformers

from tools.reference.converter import convert, find_converter
from tools.reference.judge import DATA
from tools.reference.random_checkpoint import random_hybrid_tensor

SOURCE = DATA / "models/tiny-qwen3_5_text"
TOKENS, DEEPER = 40, 2  # The head reads the model's states for so many tokens, and then its own.

Floats = np.ndarray[Any, np.dtype[np.float64]]


def write_model(folder: Path) -> dict[str, Floats]:
    shutil.copytree(SOURCE, folder, dirs_exist_ok=True)
    config = json.loads((SOURCE / "config.json").read_text()) | {"mtp_num_hidden_layers": 1}
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    tensors = safetensors.torch.load_file(SOURCE / "model.safetensors")
    hidden = config["hidden_size"]
    shapes = {
        name.replace("model.layers.1", "layers.0"): tuple(x.shape) for name, x in tensors.items() if ".1." in name
    }
    shapes |= {f"{name}.weight": (hidden,) for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")}
    for name, shape in (shapes | {"fc.weight": (hidden, 2 * hidden)}).items():
        is_norm = len(shape) == 1
        tensor = random_hybrid_tensor(f"mtp.{name}_norm.weight" if is_norm else f"mtp.{name}", shape, 0) - int(is_norm)
        tensors[f"mtp.{name}"] = tensor.to(torch.bfloat16)
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return {name.removesuffix(".weight"): tensor.double().numpy() for name, tensor in tensors.items()}


def head_states(weights: dict[str, Floats], config: dict[str, Any], states: Floats, next_tokens: list[int]) -> Floats:
    def norm(x: Floats, name: str) -> Any:
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * (1 + weights[f"mtp.{name}"])

    def project(x: Floats, name: str) -> Any:
        return x @ weights[f"mtp.layers.0.{name}_proj"].T

    count, width, rope = len(states), config["head_dim"], config["rope_parameters"]
    pairs = int(width * rope["partial_rotary_factor"]) // 2
    angles = np.arange(count)[:, None, None] * rope["rope_theta"] ** (-np.arange(pairs) / pairs)

    def rotate(heads: Floats) -> Any:
        turned = (heads[..., :pairs] + 1j * heads[..., pairs : 2 * pairs]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag, heads[..., 2 * pairs :]], -1)

    embeddings = norm(weights["model.embed_tokens"][next_tokens], "pre_fc_norm_embedding")
    x = np.concatenate([embeddings, norm(states, "pre_fc_norm_hidden")], -1) @ weights["mtp.fc"].T
    normed = norm(x, "layers.0.input_layernorm")
    queries, gates = np.split(project(normed, "self_attn.q").reshape(count, -1, 2 * width), 2, -1)
    group = config["num_attention_heads"] // config["num_key_value_heads"]
    keys, values = (project(normed, f"self_attn.{part}").reshape(count, -1, width).repeat(group, 1) for part in "kv")
    queries, keys = rotate(norm(queries, "layers.0.self_attn.q_norm")), rotate(norm(keys, "layers.0.self_attn.k_norm"))
    shares = np.tril(np.exp(np.einsum("qhd,khd->hqk", queries, keys) / np.sqrt(width)))
    mixed = np.einsum("hqk,khd->qhd", shares / shares.sum(-1, keepdims=True), values) / (1 + np.exp(-gates))
    x += project(mixed.reshape(count, -1), "self_attn.o")
    normed = norm(x, "layers.0.post_attention_layernorm")
    gate = project(normed, "mlp.gate")
    x += project(gate / (1 + np.exp(-gate)) * project(normed, "mlp.up"), "mlp.down")
    return np.asarray(norm(x, "norm"))


def main() -> None:
    find_converter(__doc__)
    folder = Path(f"{SOURCE}-draft")
    weights = write_model(folder)
    convert(folder, Path(f"{folder}.gguf"))
    config = json.loads((folder / "config.json").read_text())
    token_ids = np.random.default_rng(0).integers(config["vocab_size"], size=TOKENS + DEEPER + 1).tolist()
    model = transformers.AutoModelForCausalLM.from_pretrained(SOURCE, dtype=torch.float32, attn_implementation="eager")
    with torch.no_grad():
        states = model.model(torch.tensor([token_ids[:TOKENS]])).last_hidden_state[0].double().numpy()
    for _ in range(DEEPER + 1):
        own = head_states(weights, config, states, token_ids[1 : len(states) + 1])
        states = np.concatenate([states, own[-1:]])
    logits = np.round(own @ weights["model.embed_tokens"].T, 5).tolist()
    expected = {"token_ids": token_ids, "model_rows": TOKENS, "logits": logits}
    (DATA / f"expected/{folder.name}.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
