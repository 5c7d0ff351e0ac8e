"""Seeded batch jobs of token ids, the same for every engine."""

import random
from dataclasses import dataclass
from typing import Any

TOKEN_IDS = range(10, 32_000)  # Ordinary tokens in most vocabularies.


@dataclass(frozen=True)
class Work:
    rows: int
    prompt: tuple[int, int]  # The fewest and the most tokens.
    answer: tuple[int, int]
    temperature: float = 0
    top_p: float = 1
    shared: int = 0  # The tokens of a prefix that all prompts have.

    @property
    def runs(self) -> int:
        """The fastest counts."""
        return 3 if self.rows <= 64 else 1


WORKS = {
    "decode1": Work(1, (256, 256), (256, 256)),
    **{f"batch{rows}": Work(rows, (256, 256), (128, 128)) for rows in (8, 32, 64)},
    "job": Work(2048, (128, 128), (128, 128)),
    "mixed": Work(1000, (50, 1500), (20, 500), temperature=0.8, top_p=0.95),
    "label": Work(4000, (100, 100), (4, 4), shared=1500),
    "prefix": Work(512, (32, 32), (128, 128), shared=4000),
    "long": Work(1, (32_000, 32_000), (1, 1)),
}


def rows_of(name: str, seed: int = 0) -> list[dict[str, Any]]:
    """Another seed gives other tokens, and the same lengths."""
    work, lengths, tokens = WORKS[name], random.Random(name), random.Random(f"{name} {seed}")
    settings = {"ignore_eos": True, "temperature": work.temperature, "top_p": work.top_p, "top_k": 0}
    prefix = tokens.choices(TOKEN_IDS, k=work.shared)
    rows = []
    for _ in range(work.rows):
        prompt = prefix + tokens.choices(TOKEN_IDS, k=lengths.randint(*work.prompt))
        rows.append({"prompt_token_ids": prompt, "max_tokens": lengths.randint(*work.answer)} | settings)
    return rows
