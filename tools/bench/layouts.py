"""The keys and tensors of a GGUF file at one of the shapes in shapes.json.

Without a `family` it is a Llama, or with `value_heads` a Qwen3.5.
"""

from collections.abc import Iterator
from typing import Any

Shape = dict[str, Any]
Entry = tuple[str, tuple[int, ...], str]  # The name, the dimensions with the row length first, and the contents.

# Each format's type for most matrices, for some of the values and down projections, and for the output matrix.
FORMATS = {
    "bf16": ("bf16",) * 3,
    "q8_0": ("q8_0",) * 3,
    "q4_k_m": ("q4_k", "q6_k", "q6_k"),
    "q5_k_m": ("q5_k", "q6_k", "q6_k"),
    "iq4_xs": ("iq4_xs", "iq4_xs", "q6_k"),
}
# As in llama.cpp, for rows that blocks of 256 do not divide.
NARROW_TYPES = {"q4_k": "q5_0", "q6_k": "q8_0"}
GEMMA4_PERIOD, GEMMA4_GLOBAL_HEAD = 6, 512
# What all of Qwen3.5's sizes share.
KEY_HEADS, STATE_DIM, TAPS, ATTENTION_PERIOD, CHOSEN_EXPERTS = 16, 128, 4, 4, 8


def is_global(shape: Shape, layer: int) -> bool:
    return (layer + 1) % GEMMA4_PERIOD == 0 or layer + 1 == int(shape["layers"])


def settings(shape: Shape) -> dict[str, Any]:
    usual = "qwen35moe" if "experts" in shape else "qwen35" if "value_heads" in shape else "llama"
    architecture = shape.get("family", usual)
    keys: dict[str, Any] = {
        "vocab_size": shape["vocab"],
        "context_length": shape["context"],
        "embedding_length": shape["hidden"],
        "block_count": shape["layers"],
        "feed_forward_length": shape["ffn"],
        "attention.head_count": shape["heads"],
        "attention.head_count_kv": shape["kv_heads"],
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.dimension_count": shape["head_dim"],
        "rope.freq_base": float(shape["rope_theta"]),
    }
    if "value_heads" in shape:
        keys |= {
            "attention.key_length": shape["head_dim"],
            "attention.value_length": shape["head_dim"],
            "rope.dimension_count": shape["head_dim"] // 4,
            "rope.dimension_sections": [11, 11, 10, 0],
            "full_attention_interval": ATTENTION_PERIOD,
            "ssm.conv_kernel": TAPS,
            "ssm.state_size": STATE_DIM,
            "ssm.group_count": KEY_HEADS,
            "ssm.time_step_rank": shape["value_heads"],
            "ssm.inner_size": shape["value_heads"] * STATE_DIM,
        }
    if "experts" in shape:
        keys |= {
            "expert_count": shape["experts"],
            "expert_used_count": CHOSEN_EXPERTS,
            "expert_feed_forward_length": shape.get("expert_ffn", shape["ffn"]),
        }
    if architecture == "qwen35moe":
        keys["expert_shared_feed_forward_length"] = shape["ffn"]
    if architecture == "gpt-oss":
        keys |= {"expert_used_count": 4, "attention.sliding_window": 128, "attention.key_length": shape["head_dim"]}
    if architecture == "gemma4":
        slides = [int(not is_global(shape, layer)) for layer in range(shape["layers"])]
        keys |= {
            "attention.head_count_kv": [shape["kv_heads" if each else "global_kv_heads"] for each in slides],
            "attention.sliding_window": 1024,
            "attention.sliding_window_pattern": slides,
            "attention.key_length": GEMMA4_GLOBAL_HEAD,
            "attention.key_length_swa": shape["head_dim"],
            "rope.dimension_count": GEMMA4_GLOBAL_HEAD,
            "final_logit_softcapping": 30.0,
        }
    return {"general.architecture": architecture} | {f"{architecture}.{key}": value for key, value in keys.items()}


def attention(shape: Shape, base: str, wide: str) -> Iterator[Entry]:
    hidden, head_dim, is_gated = shape["hidden"], shape["head_dim"], "value_heads" in shape
    queries, keys = shape["heads"] * head_dim, shape["kv_heads"] * head_dim
    yield "attn_q.weight", (hidden, 2 * queries if is_gated else queries), base
    yield "attn_k.weight", (hidden, keys), base
    yield "attn_v.weight", (hidden, keys), wide
    yield "attn_output.weight", (queries, hidden), base
    if is_gated:
        yield from ((f"attn_{part}_norm.weight", (head_dim,), "ones") for part in "qk")


def delta_net(shape: Shape, base: str) -> Iterator[Entry]:
    hidden, heads = shape["hidden"], shape["value_heads"]
    channels = (2 * KEY_HEADS + heads) * STATE_DIM
    yield "attn_qkv.weight", (hidden, channels), base
    yield "attn_gate.weight", (hidden, heads * STATE_DIM), base
    yield "ssm_beta.weight", (hidden, heads), "f32"
    yield "ssm_alpha.weight", (hidden, heads), "f32"
    yield "ssm_conv1d.weight", (TAPS, channels), "f32"
    yield "ssm_a", (heads,), "rates"
    yield "ssm_dt.bias", (heads,), "ones"
    yield "ssm_norm.weight", (STATE_DIM,), "ones"
    yield "ssm_out.weight", (heads * STATE_DIM, hidden), base


def feed_forward(shape: Shape, base: str, wide: str) -> Iterator[Entry]:
    hidden, ffn = shape["hidden"], shape["ffn"]
    stacks: dict[str, tuple[int, ...]] = {"": ()}
    if "experts" in shape:
        stacks = {"_exps": (shape["experts"],), "_shexp": ()}
        yield "ffn_gate_inp.weight", (hidden, shape["experts"]), "f32"
        yield "ffn_gate_inp_shexp.weight", (hidden,), "f32"
    for suffix, count in stacks.items():
        yield f"ffn_gate{suffix}.weight", (hidden, ffn, *count), base
        yield f"ffn_up{suffix}.weight", (hidden, ffn, *count), base
        yield f"ffn_down{suffix}.weight", (ffn, hidden, *count), wide


def usual_layer(shape: Shape, layer: int, base: str, wide: str) -> Iterator[Entry]:
    is_hybrid = "value_heads" in shape
    yield "post_attention_norm.weight" if is_hybrid else "ffn_norm.weight", (shape["hidden"],), "ones"
    recurs = is_hybrid and (layer + 1) % ATTENTION_PERIOD != 0
    yield from delta_net(shape, base) if recurs else attention(shape, base, wide)
    yield from feed_forward(shape, base, wide)


def gemma4_layer(shape: Shape, layer: int, base: str, wide: str) -> Iterator[Entry]:
    hidden, own = shape["hidden"], {key: value for key, value in shape.items() if key != "experts"}
    if is_global(shape, layer):
        own |= {"head_dim": GEMMA4_GLOBAL_HEAD, "kv_heads": shape["global_kv_heads"]}
    yield from (entry for entry in attention(own, base, wide) if not (is_global(shape, layer) and "_v" in entry[0]))
    yield from ((f"attn_{part}_norm.weight", (own["head_dim"],), "ones") for part in "qk")
    yield from ((f"{name}_norm.weight", (hidden,), "ones") for name in ("post_attention", "ffn", "post_ffw"))
    yield "layer_output_scale.weight", (1,), "ones"
    yield from feed_forward(own, base, wide)
    if "experts" not in shape:
        return
    count, ffn = shape["experts"], shape["expert_ffn"]
    yield from (
        (f"{name}.weight", (hidden,), "ones") for name in ("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")
    )
    yield "ffn_gate_inp.weight", (hidden, count), "f32"
    yield "ffn_gate_inp.scale", (hidden,), "ones"
    yield "ffn_gate_up_exps.weight", (hidden, 2 * ffn, count), base
    yield "ffn_down_exps.weight", (ffn, hidden, count), wide
    yield "ffn_down_exps.scale", (count,), "ones"


def gpt_oss_layer(shape: Shape, _: int, base: str, wide: str) -> Iterator[Entry]:
    """Its experts are MXFP4 in every format, so bf16 is the model as published."""
    hidden, ffn, count = shape["hidden"], shape["ffn"], shape["experts"]
    yield "post_attention_norm.weight", (hidden,), "ones"
    yield "attn_sinks.weight", (shape["heads"],), "ones"
    for name, dims, kind in [
        *attention(shape, base, wide),
        ("ffn_gate_inp.weight", (hidden, count), "f32"),
        ("ffn_gate_exps.weight", (hidden, ffn, count), "mxfp4"),
        ("ffn_up_exps.weight", (hidden, ffn, count), "mxfp4"),
        ("ffn_down_exps.weight", (ffn, hidden, count), "mxfp4"),
    ]:
        yield name, dims, kind
        yield name.replace(".weight", ".bias"), dims[1:], "f32"


def tensors(shape: Shape, weight_format: str) -> Iterator[Entry]:
    base, wide, output = FORMATS[weight_format]
    hidden, layers, family = shape["hidden"], shape["layers"], shape.get("family")
    layer_of = gemma4_layer if family == "gemma4" else gpt_oss_layer if family == "gpt-oss" else usual_layer
    if family == "gemma4":
        yield "rope_freqs.weight", (GEMMA4_GLOBAL_HEAD // 2,), "ones"
    yield "token_embd.weight", (hidden, shape["vocab"]), output if shape["tied"] else base
    yield "output_norm.weight", (hidden,), "ones"
    if not shape["tied"]:
        yield "output.weight", (hidden, shape["vocab"]), output
    for i in range(layers):
        mixed = wide if i < layers // 8 or i >= 7 * layers // 8 or (i - layers // 8) % 3 == 2 else base
        for name, dims, kind in [("attn_norm.weight", (hidden,), "ones"), *layer_of(shape, i, base, mixed)]:
            yield f"blk.{i}.{name}", dims, NARROW_TYPES.get(kind, kind) if dims[0] % 256 else kind
