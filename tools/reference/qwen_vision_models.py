"""Writes tiny random Qwen checkpoints that take images, what transformers computes for them, and their GGUF files.

    python -m tools.reference.qwen_vision_models LLAMA_CPP_SOURCE

It fails unless switching off any one feature moves the logits past the tolerances.
"""

import copy
import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import PIL.Image
import tokenizers
import torch
import transformers
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil, smart_resize

from tools.reference.accuracy import MAX_KL_RATIO, MAX_TOP_DIFFERENCE, Reference
from tools.reference.converter import convert, find_converter
from tools.reference.expected_logits import load_tokenizer, write
from tools.reference.family_models import PLAIN, Keys
from tools.reference.hybrid_models import EXPERTS, HYBRID, SHAPE
from tools.reference.judge import DATA, load_model, random_token_ids
from tools.reference.pictures import write_pattern
from tools.reference.random_checkpoint import random_qwen_vision_tensor
from tools.reference.tiny_models import SAMPLE_TEXT
from tools.reference.vision_models import ANSWER_TOKENS, PROMPT

VOCAB = 288
TAIL_TOKENS = 40
SPECIAL_TOKENS = ["<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
IMAGE_TOKEN = SPECIAL_TOKENS.index("<|image_pad|>")
CHAT_TEMPLATE = """\
{% for message in messages %}
{{ message.role }}:
{% for part in message.content %}
{{ '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text }}
{%- endfor %}
<|im_end|>
{% endfor %}
{% if add_generation_prompt %}assistant:{% endif %}"""
PROCESSOR: Keys = {
    "size": {"shortest_edge": 24 * 24, "longest_edge": 160 * 160},
    "patch_size": 4,
    "merge_size": 2,
    "temporal_patch_size": 2,
    "image_mean": [0.5, 0.4, 0.6],
    "image_std": [0.5, 0.3, 0.4],
}
# Fast waves, so that a few rows or columns show. The shares of row and column end early.
ROPE: Keys = PLAIN | {"rope_theta": 4.0, "mrope_section": [3, 2, 1], "mrope_interleaved": True}
TEXT: Keys = SHAPE | {"vocab_size": VOCAB, "hidden_size": 32, "max_position_embeddings": 4096, "rope_parameters": ROPE}
RECURRENT: Keys = (
    TEXT
    | HYBRID
    | {"layer_types": ["linear_attention", "full_attention"], "rope_parameters": ROPE | {"partial_rotary_factor": 0.5}}
)
TOWER: Keys = {
    "depth": 2,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_heads": 2,
    "patch_size": 4,
    "out_hidden_size": 32,
    "num_position_embeddings": 25,
}
# For each model_type: its text config and its tower's.
MODELS: dict[str, tuple[Keys, Keys]] = {
    "qwen3_vl": (TEXT | {"num_hidden_layers": 3}, TOWER | {"depth": 3, "deepstack_visual_indexes": [0, 2]}),
    "qwen3_5": (RECURRENT, TOWER | {"hidden_size": 72, "num_heads": 1}),
    "qwen3_5_moe": (RECURRENT | EXPERTS | {"shared_expert_intermediate_size": 32}, TOWER | {"depth": 1}),
}
# One picture is rounded, one grows, and one shrinks, to more patches than a CPU takes at once.
CASES = {"two": [(76, 44), (9, 20)], "large": [(190, 170)]}
FIT_SIZES = [(1, 1), (48, 80), (640, 480), (208, 336), (15, 3000), (6400, 32), (5000, 4000), (4112, 4080), (255, 257)]


def build_model(family: str) -> Any:
    text, tower = copy.deepcopy(MODELS[family])
    ids = {f"{name}_token_id": SPECIAL_TOKENS.index(f"<|{name}|>") for name in ("vision_start", "vision_end")}
    ids |= {"image_token_id": IMAGE_TOKEN, "video_token_id": IMAGE_TOKEN + 1}
    config = transformers.AutoConfig.for_model(family, text_config=text, vision_config=tower, **ids)
    config.tie_word_embeddings = config.text_config.tie_word_embeddings = False
    model = transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager")
    for name, parameter in model.named_parameters():
        tensor = random_qwen_vision_tensor(name, tuple(parameter.shape), is_hybrid=family != "qwen3_vl")
        parameter.data = tensor.to(torch.bfloat16).float()
    return model.eval()


def write_checkpoint(family: str, folder: Path) -> None:
    build_model(family).to(torch.bfloat16).save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    tokenizer = tokenizers.ByteLevelBPETokenizer()  # type: ignore[attr-defined, unused-ignore]
    tokenizer.train([str(SAMPLE_TEXT)], VOCAB, special_tokens=SPECIAL_TOKENS, show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "chat_template": CHAT_TEMPLATE}
    for name, keys in {"tokenizer_config": settings, "preprocessor_config": PROCESSOR}.items():
        (folder / f"{name}.json").write_text(json.dumps(keys, indent=2) + "\n")


def preprocess(folder: Path, sizes: list[tuple[int, int]], **settings: Any) -> tuple[list[int], Keys]:
    # The video processor needs torchvision, and pictures need no video processor.
    with mock.patch.object(transformers.ProcessorMixin, "check_argument_for_proper_class"):
        processor = transformers.Qwen3VLProcessor(
            Qwen2VLImageProcessorPil.from_pretrained(folder), load_tokenizer(folder), None, CHAT_TEMPLATE
        )
    content = [{"type": "image"} for _ in sizes] + [{"type": "text", "text": PROMPT}]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    with tempfile.TemporaryDirectory() as scratch:
        images = [PIL.Image.open(write_pattern(Path(scratch), *size)) for size in sizes]
        inputs = processor(text=text, images=images, return_tensors="pt", **settings)
    return inputs["input_ids"][0].tolist(), {key: inputs[key] for key in ("pixel_values", "image_grid_thw")}


def logits_of(model: Any, token_ids: list[int], images: Keys, **more: Any) -> Any:
    ids = torch.tensor([token_ids], device=model.device)
    more |= {key: tensor.to(model.device) for key, tensor in images.items()}
    with torch.no_grad():
        output = model(ids, mm_token_type_ids=(ids == model.config.image_token_id).int(), use_cache=False, **more)
    return output.logits[0].float().cpu().numpy()


def mistaken_logits(family: str, token_ids: list[int], images: Keys) -> Iterator[tuple[str, Any]]:
    def changed(change: Any) -> Any:
        model = build_model(family)
        change(model.model)
        return logits_of(model, token_ids, images)

    positions = torch.arange(len(token_ids)).expand(3, 1, -1)
    yield "positions are places", logits_of(build_model(family), token_ids, images, position_ids=positions)
    yield "all shares are whole", changed(lambda m: setattr(m.language_model.rotary_emb, "mrope_section", [9] * 3))
    yield "patches are not rotated", changed(lambda m: m.visual.rotary_pos_emb.inv_freq.zero_())
    yield "corners are not aligned", changed(lambda m: setattr(m.visual, "interpolation_align_corners", False))
    yield "one frame", changed(lambda m: m.visual.patch_embed.proj.weight.data[:, :, 1].zero_())
    if family == "qwen3_vl":
        yield "one deep feature", changed(lambda m: setattr(m.visual, "deepstack_visual_indexes", [0]))


def expected_values(family: str, folder: Path, sizes: list[tuple[int, int]]) -> Keys:
    model = load_model(folder, torch.float32)
    prompt_ids, images = preprocess(folder, sizes)
    first_text = len(SPECIAL_TOKENS)
    token_ids = prompt_ids + [first_text + token for token in random_token_ids(TAIL_TOKENS, VOCAB - first_text)]
    reference = Reference.from_logits(logits_of(model, token_ids, images))
    own_kl = reference.mean_bucket_kl(logits_of(load_model(folder, torch.bfloat16), token_ids, images))
    for mistake, logits in mistaken_logits(family, token_ids, images):
        top_excess = reference.worst_top_difference(logits) / MAX_TOP_DIFFERENCE
        kl_excess = reference.mean_bucket_kl(logits) / (MAX_KL_RATIO * own_kl)
        print(f"{family}: {mistake}: {top_excess:.0f} and {kl_excess:.0f} times the top-5 and KL tolerances")
        if not (top_excess > 2 and kl_excess > 2):
            raise SystemExit("the tests could miss this mistake")

    answer: list[int] = []
    while len(answer) < ANSWER_TOKENS and IMAGE_TOKEN not in answer:
        answer.append(int(logits_of(model, prompt_ids + answer, images)[-1].argmax()))
    return {
        "sizes": sizes,
        "settings": {},
        "prompt": PROMPT,
        "prompt_tokens": len(prompt_ids),
        "answer": answer,
        "bf16_bucket_kl": own_kl,
        "token_ids": token_ids,
        "top_ids": reference.top_ids.tolist(),
        "logprobs": reference.logprobs.round(6).tolist(),
    }


def tiles_of(folder: Path, sizes: list[tuple[int, int]]) -> list[list[int]]:
    """Each picture's levels once it is resized, as [height, width, colours]."""
    _, images = preprocess(folder, sizes, do_rescale=False, do_normalize=False)
    grids = images["image_grid_thw"].tolist()
    tiles = []
    for (_, rows, cols), patches in zip(grids, images["pixel_values"].split(list(map(math.prod, grids))), strict=True):
        squares = patches.reshape(rows // 2, cols // 2, 2, 2, 3, 2, 4, 4)[..., 0, :, :]
        tiles.append(squares.permute(0, 2, 5, 1, 3, 6, 4).flatten().numpy().astype(np.uint8).tolist())
    return tiles


def main() -> None:
    find_converter(__doc__)
    for family in MODELS:
        folder = DATA / "models" / f"tiny-{family}"
        write_checkpoint(family, folder)
        names = list(CASES) if family == "qwen3_vl" else ["two"]
        expected: Keys = {name: expected_values(family, folder, CASES[name]) for name in names}
        if family == "qwen3_vl":
            expected["tiles"] = tiles_of(folder, CASES["two"])
            expected["fits"] = [[*size, *smart_resize(*size[::-1], 32, 1 << 16, 1 << 24)[::-1]] for size in FIT_SIZES]
        write(folder.name, expected)
        if family != "qwen3_5_moe":
            pair = Path(f"{folder}-gguf")
            pair.mkdir(exist_ok=True)
            convert(folder, pair / "model.gguf", *(["--no-mtp"] if family == "qwen3_5" else []))
            convert(folder, pair / "mmproj-bf16.gguf", "--mmproj")
    quantised = DATA / "models/tiny-qwen3_vl-q8_0-encoder.gguf"
    convert(DATA / "models/tiny-qwen3_vl", quantised, "--mmproj", "--outtype", "q8_0")


if __name__ == "__main__":
    main()
