"""Writes the tiny random Idefics3 checkpoint in tests/data/models, and what transformers computes for it.

python -m tools.reference.vision_models
"""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

import PIL.Image
import tokenizers
import torch
import transformers
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

from tools.reference.accuracy import Reference
from tools.reference.expected_logits import load_tokenizer, write
from tools.reference.judge import DATA, load_model, logits_of, random_token_ids
from tools.reference.pictures import write_pattern
from tools.reference.random_checkpoint import random_tensor
from tools.reference.tiny_models import SAMPLE_TEXT

# Markers of a fourth row are left out, so that they take several tokens.
SPECIAL_TOKENS = ["<pad>", "<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>"] + [
    f"<row_{row}_col_{col}>" for row in range(1, 4) for col in range(1, 5)
]
TOKENIZER_SIZE = 320
CHAT_TEMPLATE = """\
{% for message in messages %}
{{ message.role }}: {% for part in message.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}
<end_of_utterance>
{% endfor %}
{% if add_generation_prompt %}assistant:{% endif %}"""

TEXT_KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
VISION_KEYS = (*TEXT_KEYS[:4], "image_size", "patch_size")
SHAPES: dict[str, dict[str, Any]] = {
    # A tile's 36 patches and 9 tokens both leave part of a KV page empty.
    "tiny": {"vocab": TOKENIZER_SIZE, "text": (64, 64, 2, 2, 1), "vision": (64, 128, 2, 1, 48, 8), "scale": 2},
    "smolvlm-256m": {"vocab": 49280, "text": (576, 1536, 30, 9, 3), "vision": (768, 3072, 12, 12, 512, 16), "scale": 4},
}

PROMPT = "What is this?"
ANSWER_TOKENS = 16
# Each has the sizes of its pictures, and changes to the image processor's settings.
CASES: dict[str, tuple[list[tuple[int, int]], dict[str, Any]]] = {
    "one": ([(64, 48)], {}),
    "several": ([(101, 333), (300, 20)], {}),
    "unsplit": ([(75, 50)], {"do_image_splitting": False, "resample": 3}),
    "unresized": ([(30, 41), (97, 50)], {"do_resize": False, "resample": 2}),
}


def random_weight(name: str, shape: torch.Size, device: str) -> torch.Tensor:
    name = name.replace("layer_norm1", "first_norm").replace("layer_norm2", "second_norm")
    flat = (shape[0], math.prod(shape[1:])) if len(shape) > 1 else tuple(shape)
    gain = 5 if "position_embedding" in name else 1  # Or the patches would drown out their positions.
    return (gain * random_tensor(name, flat, 0, device)).reshape(shape).to("cpu", torch.bfloat16)


def write_checkpoint(shape: dict[str, Any], folder: Path, device: str = "cpu") -> None:
    text = dict(zip(TEXT_KEYS, shape["text"], strict=True))
    text |= {"vocab_size": shape["vocab"], "head_dim": 64, "max_position_embeddings": 8192, "eos_token_id": 1}
    vision = dict(zip(VISION_KEYS, shape["vision"], strict=True))
    config = transformers.Idefics3Config(
        text_config=text,
        vision_config=vision,
        scale_factor=shape["scale"],
        image_token_id=SPECIAL_TOKENS.index("<image>"),
        pad_token_id=0,
    )
    with torch.device("meta"):
        model = transformers.Idefics3ForConditionalGeneration(config)
    weights = {name: random_weight(name, tensor.shape, device) for name, tensor in model.state_dict().items()}
    model.load_state_dict(weights, assign=True)
    model.save_pretrained(folder)

    tokenizer = tokenizers.ByteLevelBPETokenizer()  # type: ignore[attr-defined, unused-ignore]
    texts = [SAMPLE_TEXT.read_text(), *["\n\n"] * 1000]
    tokenizer.train_from_iterator(texts, TOKENIZER_SIZE, special_tokens=SPECIAL_TOKENS, show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    side = vision["image_size"]
    files = {
        "tokenizer_config": {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<end_of_utterance>"},
        "chat_template": {"chat_template": CHAT_TEMPLATE},
        "processor_config": {"image_seq_len": (side // vision["patch_size"] // shape["scale"]) ** 2},
        "preprocessor_config": {
            "size": {"longest_edge": 4 * side},
            "max_image_size": {"longest_edge": side},
            "image_mean": [0.4, 0.5, 0.6],
            "image_std": [0.3, 0.5, 0.4],
        },
    }
    for name, settings in files.items():
        (folder / f"{name}.json").write_text(json.dumps(settings, indent=2) + "\n")


def preprocess(folder: Path, pictures: list[Path], prompt: str, **settings: Any) -> tuple[list[int], torch.Tensor]:
    """The prompt's ids and [1, tiles, colours, height, width], by the PIL backend: torchvision's resizing differs."""
    processor = transformers.Idefics3Processor(
        Idefics3ImageProcessorPil.from_pretrained(folder, **settings),
        load_tokenizer(folder),
        image_seq_len=json.loads((folder / "processor_config.json").read_text())["image_seq_len"],
        chat_template=json.loads((folder / "chat_template.json").read_text())["chat_template"],
    )
    content = [{"type": "image"} for _ in pictures] + [{"type": "text", "text": prompt}]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    inputs = processor(text=text, images=[[PIL.Image.open(path) for path in pictures]], return_tensors="pt")
    return inputs["input_ids"][0].tolist(), inputs["pixel_values"]


def greedy_answer(model: Any, prompt_ids: list[int], pixels: torch.Tensor, max_tokens: int) -> list[int]:
    """Without the end-of-text token."""
    ids = torch.tensor([prompt_ids])
    output = model.generate(
        input_ids=ids, attention_mask=ids * 0 + 1, pixel_values=pixels, do_sample=False, max_new_tokens=max_tokens
    )
    return [token for token in output[0, len(prompt_ids) :].tolist() if token != model.generation_config.eos_token_id]


def with_random_tail(prompt_ids: list[int], count: int) -> list[int]:
    first = len(SPECIAL_TOKENS)
    return prompt_ids + [first + token for token in random_token_ids(count, TOKENIZER_SIZE - first)]


def main() -> None:
    folder = DATA / "models" / "tiny-idefics3"
    write_checkpoint(SHAPES["tiny"], folder)
    model, rounded = load_model(folder, torch.float32), load_model(folder, torch.bfloat16)
    expected = {}
    for name, (sizes, settings) in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            pictures = [write_pattern(Path(scratch), *size) for size in sizes]
            prompt_ids, pixels = preprocess(folder, pictures, PROMPT, **settings)
        token_ids = with_random_tail(prompt_ids, max(200 - len(prompt_ids), 20))
        reference = Reference.from_logits(logits_of(model, token_ids, pixels).numpy())
        expected[name] = {
            "sizes": sizes,
            "settings": settings,
            "prompt": PROMPT,
            "prompt_tokens": len(prompt_ids),
            "max_tokens": ANSWER_TOKENS,
            "answer": greedy_answer(model, prompt_ids, pixels, ANSWER_TOKENS),
            "bf16_bucket_kl": reference.mean_bucket_kl(logits_of(rounded, token_ids, pixels).numpy()),
            "token_ids": token_ids,
            "top_ids": reference.top_ids.tolist(),
            "logprobs": reference.logprobs.round(6).tolist(),
        }
    write(folder.name, expected)


if __name__ == "__main__":
    main()
