"""Writes the tiny random multimodal Gemma 3 checkpoint in tests/data/models, and what transformers computes for it.

    python -m tools.reference.gemma3_vision_model

It fails unless causal attention within an image moves the logits well past the tolerances.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import PIL.Image
import tokenizers
import torch
import transformers
from transformers.models.gemma3.image_processing_pil_gemma3 import Gemma3ImageProcessorPil

from tools.reference.accuracy import MAX_KL_RATIO, MAX_TOP_DIFFERENCE, Reference
from tools.reference.expected_logits import load_tokenizer, write
from tools.reference.judge import DATA, load_model, random_token_ids
from tools.reference.pictures import write_pattern
from tools.reference.tiny_models import SAMPLE_TEXT
from tools.reference.vision_models import ANSWER_TOKENS, PROMPT, random_weight

VOCAB = 320
IMAGE_TOKEN = VOCAB  # Beyond the embedding table.
TOKENS_PER_IMAGE = 25
SIDE = 60  # 15 x 15 patches, pooled 3 x 3.
SPECIAL_TOKENS = ["<pad>", "<end_of_turn>", "<start_of_image>", "<end_of_image>"]
CHAT_TEMPLATE = """\
{% for message in messages %}
{{ message.role }}:
{% for part in message.content %}{{ '<start_of_image>' if part.type == 'image' else part.text }}{% endfor %}
<end_of_turn>
{% endfor %}
{% if add_generation_prompt %}model:{% endif %}"""
COMMON = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
TEXT = COMMON | {
    "hidden_size": 96,
    "vocab_size": VOCAB,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "query_pre_attn_scalar": 64,
    "sliding_window": 21,  # Shorter than an image.
    "layer_types": ["sliding_attention", "full_attention"],
    "max_position_embeddings": 1024,
}
# The epsilon is large enough to show whether the pool's factor reaches the norm after it.
VISION = COMMON | {"num_attention_heads": 1, "image_size": SIDE, "patch_size": 4, "layer_norm_eps": 0.1}
CASES = {"one": [(64, 48)], "several": [(101, 333), (30, 20)]}


def gemma_weight(name: str, shape: torch.Size) -> torch.Tensor:
    tensor = random_weight(name.replace("model.language_model.", "model."), shape, "cpu")
    return tensor - int(name.endswith("norm.weight") and "vision_tower" not in name)


def write_checkpoint(folder: Path) -> None:
    config = transformers.Gemma3Config(
        text_config=TEXT,
        vision_config=VISION | {"vision_use_head": False},
        mm_tokens_per_image=TOKENS_PER_IMAGE,
        boi_token_index=SPECIAL_TOKENS.index("<start_of_image>"),
        eoi_token_index=SPECIAL_TOKENS.index("<end_of_image>"),
        image_token_index=IMAGE_TOKEN,
    )
    model: Any = transformers.Gemma3ForConditionalGeneration(config)
    for name, parameter in model.named_parameters():
        parameter.data = gemma_weight(name, parameter.shape)
    model.save_pretrained(folder)

    tokenizer = tokenizers.ByteLevelBPETokenizer()  # type: ignore[attr-defined, unused-ignore]
    texts = [SAMPLE_TEXT.read_text(), *["\n\n\n"] * 1000]  # The template's newline joins the two before an image.
    tokenizer.train_from_iterator(texts, VOCAB, special_tokens=SPECIAL_TOKENS, show_progress=False)
    tokenizer.add_special_tokens(["<image_soft_token>"])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    names = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    files = {
        "tokenizer_config": {"eos_token": "<end_of_turn>", "extra_special_tokens": names},
        "chat_template": {"chat_template": CHAT_TEMPLATE},
        "processor_config": {"image_seq_length": TOKENS_PER_IMAGE},
        "preprocessor_config": {"size": {"height": SIDE, "width": SIDE}, "do_pan_and_scan": None},
    }
    for name, settings in files.items():
        (folder / f"{name}.json").write_text(json.dumps(settings, indent=2) + "\n")


def preprocess(folder: Path, sizes: list[tuple[int, int]]) -> tuple[list[int], torch.Tensor]:
    processor = transformers.Gemma3Processor(
        Gemma3ImageProcessorPil.from_pretrained(folder), load_tokenizer(folder), CHAT_TEMPLATE, TOKENS_PER_IMAGE
    )
    content = [{"type": "image"} for _ in sizes] + [{"type": "text", "text": PROMPT}]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    with tempfile.TemporaryDirectory() as scratch:
        images = [PIL.Image.open(write_pattern(Path(scratch), *size)) for size in sizes]
        inputs = processor(text=text, images=[images], return_tensors="pt")
    return inputs["input_ids"][0].tolist(), inputs["pixel_values"]


def logits_of(model: Any, token_ids: list[int], pixels: torch.Tensor, is_causal: bool = False) -> Any:
    ids = torch.tensor([token_ids])
    types = None if is_causal else (ids == IMAGE_TOKEN).long()
    with torch.no_grad():
        return model(ids, pixel_values=pixels, token_type_ids=types, use_cache=False).logits[0].float().numpy()


def main() -> None:
    folder = DATA / "models" / "tiny-gemma3"
    write_checkpoint(folder)
    model, rounded = load_model(folder, torch.float32), load_model(folder, torch.bfloat16)
    expected = {}
    for name, sizes in CASES.items():
        prompt_ids, pixels = preprocess(folder, sizes)
        token_ids = prompt_ids + random_token_ids(130 - len(prompt_ids), VOCAB)
        reference = Reference.from_logits(logits_of(model, token_ids, pixels))
        own_kl = reference.mean_bucket_kl(logits_of(rounded, token_ids, pixels))

        causal = logits_of(model, token_ids, pixels, is_causal=True)
        shares = (
            reference.worst_top_difference(causal) / MAX_TOP_DIFFERENCE,
            reference.mean_bucket_kl(causal) / (MAX_KL_RATIO * own_kl),
        )
        print(f"{name}: causal images are at {shares[0]:.0f} and {shares[1]:.0f} times the tolerances")
        if not all(share > 3 for share in shares):
            raise SystemExit("causal attention within images does not show")

        answer: list[int] = []
        for _ in range(ANSWER_TOKENS):
            answer.append(int(logits_of(model, prompt_ids + answer, pixels)[-1].argmax()))
        expected[name] = {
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
    write(folder.name, expected)


if __name__ == "__main__":
    main()
