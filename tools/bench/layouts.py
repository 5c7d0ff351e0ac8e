"""The keys and tensors of a GGUF file at one of the shapes in shapes.json. One with `value_heads` is a Qwen3.5."""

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
# What all of Qwen3.5's sizes share.
KEY_HEADS, STATE_DIM, TAPS, ATTENTION_PERIOD, CHOSEN_EXPERTS = 16, 128, 4, 4, 8


def settings(shape: Shape) -> dict[str, Any]:
    architecture = "qwen35moe" if "experts" in shape else "qwen35" if "value_heads" in shape else "llama"
    keys = {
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
            "expert_feed_forward_length": shape["ffn"],
            "expert_shared_feed_forward_length": shape["ffn"],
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


def tensors(shape: Shape, weight_format: str) -> Iterator[Entry]:
    base, wide, output = FORMATS[weight_format]
    hidden, layers, is_hybrid = shape["hidden"], shape["layers"], "value_heads" in shape
    yield "token_embd.weight", (hidden, shape["vocab"]), output if shape["tied"] else base
    yield "output_norm.weight", (hidden,), "ones"
    if not shape["tied"]:
        yield "output.weight", (hidden, shape["vocab"]), output
    for i in range(layers):
        mixed = wide if i < layers // 8 or i >= 7 * layers // 8 or (i - layers // 8) % 3 == 2 else base
        recurs = is_hybrid and (i + 1) % ATTENTION_PERIOD != 0
        entries: list[Entry] = [
            ("attn_norm.weight", (hidden,), "ones"),
            ("post_attention_norm.weight" if is_hybrid else "ffn_norm.weight", (hidden,), "ones"),
            *(delta_net(shape, base) if recurs else attention(shape, base, mixed)),
            *feed_forward(shape, base, mixed),
        ]
        yield from ((f"blk.{i}.{name}", dims, kind) for name, dims, kind in entries)
