"""Writes GGUF files, and converts the tiny checkpoints to them as llama.cpp's converter does."""

import json
import math
import struct
from dataclasses import dataclass

import numpy as np
from test_accuracy import read_weights

F32, F16, Q4_0, Q8_0, BF16 = 0, 1, 2, 8, 30
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
ARCHITECTURES = {"mistral": "llama", "gemma3_text": "gemma3", "granitemoehybrid": "granite"}
NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.gate_up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "shared_mlp.output_linear": "ffn_down",
}
GEMMA_NAMES = {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}


@dataclass
class Tensor:
    kind: int
    shape: tuple
    data: np.ndarray  # A row for each of the tensor's.

    @staticmethod
    def of(values, kind=F32):
        values = np.asarray(values, np.float32)
        stored = {F32: values, F16: values.astype(np.float16), BF16: (values.view(np.uint32) >> 16).astype(np.uint16)}
        return Tensor(kind, values.shape, stored[kind])


def encode(value):
    """The type's number and the bytes."""
    if isinstance(value, list):
        items = [encode(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    if isinstance(value, str | bytes):
        data = value.encode() if isinstance(value, str) else value
        return 8, struct.pack("<Q", len(data)) + data
    number, layout = {bool: (7, "<?"), int: (4, "<I"), float: (6, "<f")}[type(value)]
    return number, struct.pack(layout, value)


@dataclass
class Gguf:
    metadata: dict
    tensors: dict

    def bytes(self, version=3):
        metadata = {key: encode(value) for key, value in self.metadata.items() if value is not None}
        alignment = self.metadata.get("general.alignment", 32)
        header = b"GGUF" + struct.pack("<IQQ", version, len(self.tensors), len(metadata))
        header += b"".join(encode(key)[1] + struct.pack("<I", kind) + data for key, (kind, data) in metadata.items())
        body = b""
        for name, tensor in self.tensors.items():
            body += bytes(-len(body) % alignment)
            axes = len(tensor.shape)
            header += encode(name)[1] + struct.pack(f"<I{axes}QIQ", axes, *tensor.shape[::-1], tensor.kind, len(body))
            body += tensor.data.tobytes()
        return header + bytes(-len(header) % alignment) + body

    def write(self, path, version=3):
        path.write_bytes(self.bytes(version))
        return path

    def parts(self, stem, count):
        """The files' bytes by name."""
        files = {}
        for index in range(count):
            split = {"split.no": index, "split.count": count, "split.tensors.count": len(self.tensors)}
            part = Gguf(({} if index else self.metadata) | split, dict(list(self.tensors.items())[index::count]))
            files[f"{stem}-{index + 1:05}-of-{count:05}.gguf"] = part.bytes()
        return files


def llama3_divisors(rope, head_dim):
    wavelengths = 2 * math.pi * rope["rope_theta"] ** (np.arange(0, head_dim, 2) / head_dim)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = ((rope["original_max_position_embeddings"] / wavelengths - low) / (high - low)).clip(0, 1)
    return 1 / ((1 - kept) / rope["factor"] + kept)


def convert_rope(config, keys, tensors):
    ropes = config["rope_parameters"]
    rope = ropes.get("full_attention", ropes)
    keys["rope.freq_base"] = rope["rope_theta"]
    keys["rope.freq_base_swa"] = ropes.get("sliding_attention", {}).get("rope_theta")
    keys["rope.dimension_count"] = int(config["head_dim"] * rope.get("partial_rotary_factor", 1))
    if rope["rope_type"] == "llama3":
        tensors["rope_freqs.weight"] = Tensor.of(llama3_divisors(rope, config["head_dim"]))
        return
    keys["rope.scaling.original_context_length"] = length = rope.get("original_max_position_embeddings")
    if rope["rope_type"] == "longrope":
        growth = math.log(config["max_position_embeddings"] / length) / math.log(length)
        keys["rope.scaling.attn_factor"] = math.sqrt(1 + growth)
        tensors |= {f"rope_factors_{kind}.weight": Tensor.of(rope[f"{kind}_factor"]) for kind in ("long", "short")}
    elif rope["rope_type"] != "default":
        keys |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
        keys |= {f"rope.scaling.yarn_{key}": rope.get(key) for key in ("beta_fast", "beta_slow", "truncate")}


def convert_vocabulary(tokenizer, pre):
    """From a byte-level tokenizer.json."""
    tokens = {index: (text, NORMAL) for text, index in tokenizer["model"]["vocab"].items()}
    for token in tokenizer["added_tokens"]:
        tokens[token["id"]] = (token["content"], CONTROL if token["special"] else USER_DEFINED)
    merges = tokenizer["model"]["merges"]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre,
        "tokenizer.ggml.tokens": [tokens[index][0] for index in range(len(tokens))],
        "tokenizer.ggml.token_type": [tokens[index][1] for index in range(len(tokens))],
        "tokenizer.ggml.merges": [merge if isinstance(merge, str) else " ".join(merge) for merge in merges],
    }


def convert(folder, config=None, make_matrix=lambda name, values: Tensor.of(values)):
    """`config` replaces keys of the folder's. `make_matrix` gets the checkpoint's name and order of rows."""
    config = json.loads((folder / "config.json").read_text()) | (config or {})
    architecture = ARCHITECTURES.get(config["model_type"], config["model_type"])
    is_gemma = architecture.startswith("gemma")
    head_dim = config["head_dim"]
    tensors = {}
    weights = read_weights(folder)
    for name in [name for name in weights if "shared_mlp.input_linear" in name]:
        halves = np.split(weights.pop(name), 2)
        weights |= {
            name.replace("shared_mlp.input_linear", f"mlp.{part}_proj"): halves[i]
            for i, part in enumerate(["gate", "up"])
        }
    for name, values in weights.items():
        added = int(is_gemma and name.endswith("norm.weight"))
        tensor = make_matrix(name, values) if values.ndim == 2 else Tensor.of(values + added)
        if architecture in ("llama", "smollm3", "granite") and (".q_proj." in name or ".k_proj." in name):
            tensor.data = tensor.data[np.arange(len(values)).reshape(-1, 2, head_dim // 2).swapaxes(1, 2).ravel()]
        for old, new in (NAMES | (GEMMA_NAMES if is_gemma else {})).items():
            name = name.replace(old, new)
        tensors[name] = tensor

    keys = {
        "vocab_size": config["vocab_size"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "block_count": config["num_hidden_layers"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": head_dim,
        "attention.value_length": head_dim,
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "attention.sliding_window": config["sliding_window"] if is_gemma or architecture == "phi3" else None,
        "attention.sliding_window_pattern": config.get("sliding_window_pattern"),
        "attention.rope_pattern": [bool(flag) for flag in config.get("no_rope_layers", [])] or None,
        "attn_logit_softcapping": config["attn_logit_softcapping"] if architecture == "gemma2" else None,
        "final_logit_softcapping": config.get("final_logit_softcapping"),
        "attention.scale": config.get("attention_multiplier"),
        "embedding_scale": config.get("embedding_multiplier"),
        "residual_scale": config.get("residual_multiplier"),
        "logit_scale": config.get("logits_scaling"),
        "expert_shared_feed_forward_length": config.get("shared_intermediate_size"),
    }
    convert_rope(config, keys, tensors)
    metadata = {"general.architecture": architecture, "tokenizer.ggml.model": "no_vocab"}
    metadata |= {f"{architecture}.{key}": value for key, value in keys.items()}
    if (folder / "tokenizer.json").exists():
        metadata |= convert_vocabulary(json.loads((folder / "tokenizer.json").read_text()), "gpt-2")
        metadata["tokenizer.ggml.eos_token_id"] = config["eos_token_id"]
        template = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
        metadata["tokenizer.chat_template"] = template
    return Gguf(metadata, tensors)
