"""Times the strongest plain-PyTorch Llama: bf16, compiled layers, one CUDA graph a step, random weights.

Each argument is a JSON object with `name`, `shape`, `sequences` and `tokens`, and gets a JSON line with its rate or
error. One token decodes over 256 cached ones; more are a prompt. A step includes the output head and argmax.
"""

import json
import sys
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from triton.testing import do_bench

CONTEXT = 256


def random(*dims: int, scale: float = 0.02) -> Tensor:
    return torch.randn(*dims, device="cuda", dtype=torch.bfloat16) * scale


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


def layer(
    x: Tensor,
    weights: dict[str, Tensor],
    cache: list[Tensor] | None,
    position: Tensor,
    cos: Tensor,
    sin: Tensor,
    heads: int,
    kv_heads: int,
) -> Tensor:
    sequences, tokens, hidden = x.shape
    qkv = F.linear(F.rms_norm(x, (hidden,), weights["norm1"], 1e-5), weights["qkv"])
    q, k, v = (
        qkv.view(sequences, tokens, heads + 2 * kv_heads, -1).transpose(1, 2).split([heads, kv_heads, kv_heads], 1)
    )
    q, k = rope(q, cos, sin), rope(k, cos, sin)
    if cache is not None:
        cache[0][:, :, position], cache[1][:, :, position] = k, v
        k, v = cache
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=cache is None, enable_gqa=True)
    x = x + F.linear(mixed.transpose(1, 2).reshape(sequences, tokens, -1), weights["out"])
    gate, up = F.linear(F.rms_norm(x, (hidden,), weights["norm2"], 1e-5), weights["gate_up"]).chunk(2, -1)
    return x + F.linear(F.silu(gate) * up, weights["down"])


def tokens_per_second(shape: dict[str, Any], sequences: int, tokens: int) -> float:
    hidden, ffn, head_dim, heads, kv_heads = (shape[key] for key in ("hidden", "ffn", "head_dim", "heads", "kv_heads"))
    layers = [
        {
            "norm1": random(hidden) + 1,
            "norm2": random(hidden) + 1,
            "qkv": random((heads + 2 * kv_heads) * head_dim, hidden),
            "out": random(hidden, heads * head_dim),
            "gate_up": random(2 * ffn, hidden),
            "down": random(hidden, ffn),
        }
        for _ in range(shape["layers"])
    ]
    head = random(shape["vocab"], hidden)
    caches = [
        [random(sequences, kv_heads, CONTEXT, head_dim, scale=1) for _ in "kv"] if tokens == 1 else None for _ in layers
    ]
    ids = torch.randint(shape["vocab"], (sequences, tokens), device="cuda")
    position = torch.tensor([CONTEXT - 1], device="cuda")
    angles = random(tokens, head_dim // 2, scale=3)
    cos, sin = angles.cos(), angles.sin()
    compiled = torch.compile(layer, dynamic=False)

    def step() -> Tensor:
        x = head[ids]
        for weights, cache in zip(layers, caches, strict=True):
            x = compiled(x, weights, cache, position, cos, sin, heads, kv_heads)
        return F.linear(F.rms_norm(x[:, -1], (hidden,)), head).argmax(-1)

    step()
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return sequences * tokens * 1e3 / float(do_bench(graph.replay, warmup=30, rep=300, return_mode="median"))


def main() -> None:
    torch._dynamo.config.recompile_limit = 64
    torch.set_grad_enabled(False)
    for case in map(json.loads, sys.argv[1:]):
        result: dict[str, Any] = {"name": case["name"], "version": str(torch.__version__)}
        try:
            result["value"] = tokens_per_second(case["shape"], case["sequences"], case["tokens"])
        except Exception as error:  # The other cases may still run.
            result["error"] = repr(error)[:400]
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
