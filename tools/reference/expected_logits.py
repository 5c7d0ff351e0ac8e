"""Writes tests/data/expected: what transformers computes for the tiny checkpoints and for the default model.

python -m tools.reference.expected_logits
"""

import json
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

from tools.reference.accuracy import Reference
from tools.reference.judge import DATA, load_model, logits_of, random_token_ids
from tools.reference.tiny_models import SAMPLE_TEXT, SCORED_TOKENS

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT_TOKENS = 1000
ANSWER_TOKENS = 64
PROMPTS = [
    "Why is the sky blue?",
    "What is the capital of France?",
    "Write a Python function that reverses a string.",
    "What is 17 + 25? Explain each step.",
    "Translate “good morning” into French, and name a café drink.",
]


def load_tokenizer(folder: Path) -> Any:
    """tokenizer.json as written. AutoTokenizer rebuilds SmolLM2's without its step that splits off digits."""
    return transformers.PreTrainedTokenizerFast.from_pretrained(folder)


def scores(folder: Path, token_ids: list[int]) -> dict[str, Any]:
    model = load_model(folder, torch.float32)
    reference = Reference.from_logits(logits_of(model, token_ids).numpy())
    rope = model.model.rotary_emb
    frequencies = {"rope_frequencies": rope.inv_freq.tolist()} if hasattr(rope, "inv_freq") else {}
    return frequencies | {
        "bf16_bucket_kl": reference.mean_bucket_kl(logits_of(load_model(folder, torch.bfloat16), token_ids).numpy()),
        "token_ids": token_ids,
        "top_ids": reference.top_ids.tolist(),
        "logprobs": reference.logprobs.round(7).tolist(),
    }


def greedy_answers(folder: Path) -> list[dict[str, Any]]:
    model = load_model(folder, torch.float32)
    tokenizer = load_tokenizer(folder)
    answers = []
    for prompt in PROMPTS:
        inputs = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
        )
        prompt_tokens = inputs["input_ids"].shape[1]
        token_ids = model.generate(**inputs, do_sample=False, max_new_tokens=ANSWER_TOKENS)[0, prompt_tokens:].tolist()
        stopped = token_ids[-1] == tokenizer.eos_token_id
        token_ids = token_ids[:-1] if stopped else token_ids
        answers.append(
            {
                "prompt": prompt,
                "prompt_tokens": prompt_tokens,
                "max_tokens": ANSWER_TOKENS,
                "token_ids": token_ids,
                "text": tokenizer.decode(token_ids, skip_special_tokens=True),
                "finish_reason": "stop" if stopped else "length",
            }
        )
    return answers


def write(name: str, values: dict[str, Any]) -> None:
    values = {"transformers": transformers.__version__} | values
    lines = [f'"{key}": {json.dumps(value, separators=(",", ":"), allow_nan=False)}' for key, value in values.items()]
    (DATA / "expected" / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    for name, count in SCORED_TOKENS.items():
        folder = DATA / "models" / name
        values = scores(folder, random_token_ids(count, json.loads((folder / "config.json").read_text())["vocab_size"]))
        if (folder / "tokenizer.json").exists():
            values["answers"] = greedy_answers(folder)
        write(name, values)

    folder = Path(huggingface_hub.snapshot_download(DEFAULT_MODEL, allow_patterns=["*.json", "model.safetensors"]))
    tokenizer = load_tokenizer(folder)
    token_ids = tokenizer.encode(SAMPLE_TEXT.read_text())[:TEXT_TOKENS]
    if len(token_ids) < TEXT_TOKENS:
        raise SystemExit(f"{SAMPLE_TEXT} has only {len(token_ids)} tokens")
    values = {"revision": folder.name, "text": tokenizer.decode(token_ids), "answers": greedy_answers(folder)}
    write("smollm2-135m-instruct", values | scores(folder, token_ids))


if __name__ == "__main__":
    main()
