"""Writes tests/data/expected/labels.json: transformers' scores of labels and continuations, for the default model.

python -m tools.reference.label_scores
"""

import math
from pathlib import Path
from typing import Any

import huggingface_hub
import torch

from tools.reference.expected_logits import DEFAULT_MODEL, load_tokenizer, write
from tools.reference.judge import load_model, logits_of

TOPICS = ["Athletics", "Business", "Technology", "Health"]
NEWS = [
    "Stocks fell as rates rose.",
    "The bank reported record profits this quarter.",
    "The firm will cut prices to win back customers.",
    "She won the marathon by two minutes.",
    "The sprinter broke the national record.",
    "A new chip doubles the speed of laptops.",
    "The app now runs on older phones.",
    "Doctors advise more sleep to lower blood pressure.",
    "The vaccine cut infections by half.",
]
TOPIC_PROMPTS = [f"{text}\nWhat is the topic of that sentence?" for text in NEWS]
CHOICES: list[dict[str, Any]] = [
    *({"prompt": prompt, "choices": TOPICS} for prompt in TOPIC_PROMPTS),
    {"prompt": "Is Paris in France? Answer Yes or No.", "choices": ["Yes", "No"]},
    {"prompt": "Name a city in America.", "choices": ["New", "New York", "New York City", "New Orleans", "San José"]},
    {"prompt": "Is ice cold?", "choices": ["Yes, ice is cold.", "No, it is not.", "Yes", "Yes, it is warm."]},
    {"prompt": "The capital of Spain is", "raw": True, "choices": [" Madrid", " Barcelona", " a big city", "Madrid"]},
]
CONTINUATIONS: list[dict[str, Any]] = [
    {"prompt": "Water boils at", "raw": True, "continuation": " 100 degrees"},
    {"prompt": "One, two, three, four,", "raw": True, "continuation": " five, six"},
    {"prompt": "What is the capital of France?", "continuation": "The capital of France is Lyon, café 🦙."},
]
# All that the schema {"topic": enum} lets come before the value.
OPENINGS = [
    "{" + gap + '"topic":' + space + '"'
    for gap in ["", " ", *("\n" + indent * count for indent in " \t" for count in range(33))]
    for space in ["", " "]
]


class Judge:
    def __init__(self, folder: Path) -> None:
        self.model = load_model(folder, torch.float32)
        self.tokenizer = load_tokenizer(folder)

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def prompt_of(self, row: dict[str, Any]) -> list[int]:
        if row.get("raw"):
            return self.encode(row["prompt"])
        messages = [{"role": "user", "content": row["prompt"]}]
        return self.encode(self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))

    def logprobs(self, before: list[int], tokens: list[int]) -> torch.Tensor:
        """[tokens, vocab]: the distribution in each token's place."""
        return logits_of(self.model, before + tokens)[len(before) - 1 : -1].double().log_softmax(-1)

    def label_logprobs(self, before: list[int], labels: list[str]) -> list[float]:
        """The longest labels come first, and each keeps what those that it starts have left."""
        kept: dict[tuple[int, ...], float] = {}
        for tokens in sorted((self.encode(label) for label in labels), key=len, reverse=True):
            whole = math.exp(self.logprobs(before, tokens)[range(len(tokens)), tokens].sum())
            kept[tuple(tokens)] = whole - sum(
                share for other, share in kept.items() if [*other[: len(tokens)]] == tokens
            )
        return [math.log(kept[tuple(self.encode(label))]) for label in labels]

    def continuation(self, row: dict[str, Any]) -> dict[str, Any]:
        tokens = self.encode(row["continuation"])
        logprobs = self.logprobs(self.prompt_of(row), tokens)
        chosen = logprobs[range(len(tokens)), tokens].tolist()
        return {"row": row, "token_ids": tokens, "logprobs": chosen, "greedy": logprobs.argmax(-1).tolist() == tokens}

    def enum(self, prompt: str) -> dict[str, Any]:
        """Decodes greedily up to the value, and takes the likeliest whole one."""
        before = self.prompt_of({"prompt": prompt})
        opening: list[int] = []
        while self.tokenizer.decode(opening) not in OPENINGS:
            ranked = logits_of(self.model, before + opening)[-1].argsort(descending=True).tolist()
            texts = ((token, self.tokenizer.decode([*opening, token])) for token in ranked)
            opening.append(next(token for token, text in texts if any(whole.startswith(text) for whole in OPENINGS)))
        scores = self.label_logprobs(before + opening, TOPICS)
        return {"prompt": prompt, "opening": opening, "value": TOPICS[scores.index(max(scores))]}


def main() -> None:
    folder = Path(huggingface_hub.snapshot_download(DEFAULT_MODEL, allow_patterns=["*.json", "model.safetensors"]))
    judge = Judge(folder)
    choices = [{"row": row, "logprobs": judge.label_logprobs(judge.prompt_of(row), row["choices"])} for row in CHOICES]
    values = {
        "revision": folder.name,
        "choices": choices,
        "continuations": [judge.continuation(row) for row in CONTINUATIONS],
        "enum_values": TOPICS,
        "enums": [judge.enum(prompt) for prompt in TOPIC_PROMPTS],
    }
    write("labels", values)


if __name__ == "__main__":
    main()
