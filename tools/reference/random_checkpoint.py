"""Writes a Llama or dense Qwen3.5 folder with random weights and no tokenizer, at a shape from tools/bench/shapes.json.

    python -m tools.reference.random_checkpoint llama-1b FOLDER [--dtype bf16|f16|f32]

Weights are drawn on the GPU if there is one, so a seed gives the same weights only on the same kind of device.
"""

import argparse
import copy
import json
import math
import struct
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

Shapes = dict[str, tuple[int, ...]]
Draw = Callable[[str, tuple[int, ...], int, str], torch.Tensor]

SHAPES_FILE = Path(__file__).resolve().parents[1] / "bench" / "shapes.json"
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
SHARD_ELEMENTS = 1 << 29  # Shards are written in parallel.
STAGING_BYTES = 32 << 20
WRITERS = 8

# A matrix's outputs have about this spread for inputs of spread 1. Attention scores then spread by 2, so that
# attention is far from flat, and logits by 2.5.
GAINS = {"q_proj": 1.4, "k_proj": 1.4, "embed_tokens": 2.5, "lm_head": 2.5}


def random_tensor(name: str, shape: tuple[int, ...], seed: int, device: str = "cpu") -> torch.Tensor:
    """Float32 values for the named parameter, scaled so that every part of the model shows in the logits."""
    generator = torch.Generator(device).manual_seed(zlib.crc32(f"{seed} {name}".encode()))
    tensor = torch.empty(shape, device=device)
    module, kind = name.split(".")[-2:]
    if kind == "bias":
        return tensor.normal_(0, 0.3, generator=generator)
    if module.endswith("norm"):
        tensor.uniform_(0.4, 1.6, generator=generator)
        if name == "model.norm.weight":
            tensor[::2] *= -1  # Or a model with tied embeddings would predict its last token over and over.
        return tensor
    return tensor.normal_(0, GAINS.get(module, 1) / math.sqrt(shape[1]), generator=generator)


def random_hybrid_tensor(name: str, shape: tuple[int, ...], seed: int, device: str = "cpu") -> torch.Tensor:
    """The same for a model with experts or recurrent layers."""
    flat = shape if name.endswith("norm.weight") else (math.prod(shape[:-1]), shape[-1])
    tensor = random_tensor(name, flat, seed, device).reshape(shape)
    if name.endswith(("A_log", "dt_bias")):  # Some heads forget within a few tokens, and some remember for long.
        return 3 * tensor - 1.5
    if name.endswith("mlp.gate.weight"):  # Near ties, which a 16-bit run turns, then concern experts of little weight.
        return 3 * tensor
    return tensor


def qwen3_5_adds_one(name: str) -> bool:
    return name.endswith("norm.weight") and "linear_attn" not in name


def random_qwen3_5_tensor(name: str, shape: tuple[int, ...], seed: int, device: str = "cpu") -> torch.Tensor:
    return random_hybrid_tensor(name, shape, seed, device) - int(qwen3_5_adds_one(name))


def random_qwen_vision_tensor(name: str, shape: tuple[int, ...], is_hybrid: bool, device: str = "cpu") -> torch.Tensor:
    if ".visual." not in name:
        draw = random_qwen3_5_tensor if is_hybrid else random_tensor
        return draw(name.replace("language_model.", ""), shape, 0, device)
    name = name.replace("norm1", "first_norm").replace("norm2", "second_norm")
    flat = (shape[0], math.prod(shape[1:])) if len(shape) > 1 else shape
    gain = 5 if "pos_embed" in name else 1.4 if "qkv.weight" in name else 1  # So that positions show.
    return gain * random_tensor(name, flat, 0, device).reshape(shape)


def random_gemma4_tensor(name: str, shape: tuple[int, ...], seed: int, device: str = "cpu") -> torch.Tensor:
    """Its scores are not scaled, so the heads' norms make them spread as other families' do."""
    if len(shape) > 1:
        gain = 3 if name.endswith("router.proj.weight") else 1
        return gain * random_hybrid_tensor(name, shape, seed, device)
    vector = random_tensor(name if name.endswith("norm.weight") else f"{name}.norm.weight", shape, seed, device)
    if name.endswith(("q_norm.weight", "k_norm.weight")):
        return vector * 1.4 / math.pow(shape[0], 0.25)
    if name.endswith("router.scale"):
        return vector * math.sqrt(shape[0])
    return vector / 2 if name.endswith("layer_scalar") else vector


def llama_config(shape: dict[str, Any], dtype: str) -> dict[str, Any]:
    rope = {"rope_type": "default", "rope_theta": shape["rope_theta"]}
    if "llama3_factor" in shape:
        rope |= {
            "rope_type": "llama3",
            "factor": float(shape["llama3_factor"]),
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        }
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": str(DTYPES[dtype]).removeprefix("torch."),
        "vocab_size": shape["vocab"],
        "hidden_size": shape["hidden"],
        "intermediate_size": shape["ffn"],
        "num_hidden_layers": shape["layers"],
        "num_attention_heads": shape["heads"],
        "num_key_value_heads": shape["kv_heads"],
        "head_dim": shape["head_dim"],
        "max_position_embeddings": shape["context"],
        "rms_norm_eps": 1e-5,
        "rope_parameters": rope,
        "tie_word_embeddings": shape["tied"],
        "eos_token_id": None,
    }


def llama_tensors(shape: dict[str, Any]) -> Shapes:
    hidden, ffn = shape["hidden"], shape["ffn"]
    queries, keys = shape["heads"] * shape["head_dim"], shape["kv_heads"] * shape["head_dim"]
    layer: Shapes = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (ffn, hidden),
        "mlp.up_proj": (ffn, hidden),
        "mlp.down_proj": (hidden, ffn),
    }
    tensors: Shapes = {"model.embed_tokens.weight": (shape["vocab"], hidden)}
    for index in range(shape["layers"]):
        tensors |= {f"model.layers.{index}.{name}.weight": size for name, size in layer.items()}
    tensors["model.norm.weight"] = (hidden,)
    if not shape["tied"]:
        tensors["lm_head.weight"] = (shape["vocab"], hidden)
    return tensors


def qwen3_5_config(shape: dict[str, Any], dtype: str) -> dict[str, Any]:
    config = llama_config(shape, dtype)
    config["rope_parameters"] |= {"partial_rotary_factor": 0.25}
    return config | {
        "architectures": ["Qwen3_5ForCausalLM"],
        "model_type": "qwen3_5_text",
        "layer_types": ["full_attention" if i % 4 == 3 else "linear_attention" for i in range(shape["layers"])],
        "linear_num_value_heads": shape["value_heads"],
    }


def tensors_of(config: dict[str, Any]) -> Shapes:
    """As transformers names them. Tied weights count once."""
    from transformers import AutoConfig, AutoModelForCausalLM  # Slow, and Llama does without.

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**copy.deepcopy(config)))
    return {name: tuple(parameter.shape) for name, parameter in model.named_parameters()}


def split_into_files(tensors: Shapes) -> dict[str, Shapes]:
    shards: list[Shapes] = []
    for name, shape in tensors.items():
        if not shards or sum(map(math.prod, shards[-1].values())) >= SHARD_ELEMENTS:
            shards.append({})
        shards[-1][name] = shape
    if len(shards) == 1:
        return {"model.safetensors": tensors}
    return {f"model-{i:05}-of-{len(shards):05}.safetensors": shard for i, shard in enumerate(shards, 1)}


def safetensors_header(tensors: Shapes, dtype: str) -> bytes:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    start = 0
    for name, shape in tensors.items():
        end = start + math.prod(shape) * DTYPES[dtype].itemsize
        header[name] = {"dtype": dtype.upper(), "shape": shape, "data_offsets": [start, end]}
        start = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text


def write_file(path: Path, tensors: Shapes, dtype: str, draw: Draw, seed: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    staging = torch.empty(STAGING_BYTES, dtype=torch.uint8, pin_memory=device == "cuda")
    with path.open("wb") as file:
        file.write(safetensors_header(tensors, dtype))
        for name, shape in tensors.items():
            tensor = draw(name, shape, seed, device).to(DTYPES[dtype])
            for piece in tensor.flatten().view(torch.uint8).split(STAGING_BYTES):
                file.write(staging[: len(piece)].copy_(piece).numpy())


def write_checkpoint(shape: dict[str, Any], folder: Path, dtype: str, seed: int) -> None:
    is_hybrid = "value_heads" in shape
    config = (qwen3_5_config if is_hybrid else llama_config)(shape, dtype)
    draw = random_qwen3_5_tensor if is_hybrid else random_tensor
    files = split_into_files(tensors_of(config) if is_hybrid else llama_tensors(shape))
    folder.mkdir(parents=True, exist_ok=True)
    if torch.cuda.is_available():
        torch.cuda.init()  # Before the threads race to do it.
    with ThreadPoolExecutor(WRITERS) as pool:
        for job in [pool.submit(write_file, folder / name, part, dtype, draw, seed) for name, part in files.items()]:
            job.result()
    if len(files) > 1:
        weight_map = {tensor: name for name, tensors in files.items() for tensor in tensors}
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    # Last, so that an interrupted run leaves no model.
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def main() -> None:
    all_shapes = json.loads(SHAPES_FILE.read_text())
    shapes = {name: shape for name, shape in all_shapes.items() if not {"experts", "family"} & shape.keys()}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", choices=shapes)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dtype", choices=DTYPES, default="bf16")
    parser.add_argument("--layers", type=int, help="in place of the shape's own number")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.folder.exists() and any(args.folder.iterdir()):
        parser.error(f"{args.folder} is not empty")
    shape = shapes[args.shape]
    write_checkpoint(shape | {"layers": args.layers or shape["layers"]}, args.folder, args.dtype, args.seed)


if __name__ == "__main__":
    main()
