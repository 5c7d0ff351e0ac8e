"""The work that rote is compared on, with the best peer for each row and the ratio to reach."""

from dataclasses import dataclass
from typing import Literal

TORCH, LLAMA_CPP = "PyTorch", "llama.cpp"
DEPTH, LONG_DEPTH = 256, 32_768
PROMPT = {"cuda": 2048, "cpu": 256}

Work = Literal["decode", "long", "batch", "prefill", "start"]


@dataclass(frozen=True)
class Row:
    work: Work
    shape: str
    weights: str
    peer: str | None
    target: float  # Times the peer's speed or, with no peer, the share of the ceiling.
    sequences: int = 1

    @property
    def name(self) -> str:
        return f"{self.work}{self.sequences if self.work == 'batch' else ''}-{self.shape}-{self.weights}"

    def describe(self, device: str) -> str:
        work = {
            "decode": "decode, batch 1",
            "long": f"decode, batch 1, {LONG_DEPTH:,} of context",
            "batch": f"decode, batch {self.sequences}",
            "prefill": f"prefill {PROMPT[device]:,}",
            "start": "start to one token and exit",
        }[self.work]
        return f"{work}, `{self.shape}` {self.weights if self.weights == 'bf16' else self.weights.upper()}"


ROWS = {
    "cuda": [
        Row("decode", "llama-1b", "bf16", TORCH, 1.25),
        Row("decode", "llama-8b", "bf16", TORCH, 1.1),
        Row("batch", "llama-8b", "bf16", TORCH, 1, 256),
        Row("prefill", "llama-8b", "bf16", TORCH, 1),
        Row("decode", "llama-8b", "q8_0", LLAMA_CPP, 1.35),
        Row("decode", "llama-8b", "q4_k_m", LLAMA_CPP, 1.6),
        Row("decode", "smollm2-135m", "bf16", LLAMA_CPP, 2),
        Row("long", "llama-8b", "bf16", None, 0.8),
        Row("prefill", "llama-8b", "q4_k_m", LLAMA_CPP, 3),
        *(Row("batch", "llama-8b", "q4_k_m", LLAMA_CPP, 1.5, sequences) for sequences in (2, 4, 8, 16, 32, 64)),
        *(
            row
            for shape in ("qwen3.5-27b", "qwen3.5-35b-a3b")
            for row in (
                Row("decode", shape, "q4_k_m", LLAMA_CPP, 1.6),
                Row("batch", shape, "q4_k_m", LLAMA_CPP, 2, 32),
                Row("prefill", shape, "q4_k_m", LLAMA_CPP, 2.5),
            )
        ),
        Row("start", "llama-1b", "bf16", LLAMA_CPP, 2),
        Row("start", "llama-8b", "bf16", LLAMA_CPP, 3),
    ],
    "cpu": [
        Row("decode", "smollm2-135m", "bf16", LLAMA_CPP, 1),
        Row("decode", "smollm2-135m", "q8_0", LLAMA_CPP, 1),
        Row("decode", "llama-1b", "q4_k_m", LLAMA_CPP, 1),
        Row("decode", "llama-1b", "iq4_xs", LLAMA_CPP, 1),
        Row("prefill", "smollm2-135m", "bf16", LLAMA_CPP, 1),
        Row("prefill", "smollm2-135m", "q8_0", LLAMA_CPP, 1),
        Row("prefill", "llama-1b", "q4_k_m", LLAMA_CPP, 1),
        Row("prefill", "llama-1b", "iq4_xs", LLAMA_CPP, 1),
        Row("decode", "qwen3.5-0.8b", "q4_k_m", LLAMA_CPP, 1),
        Row("prefill", "qwen3.5-0.8b", "q4_k_m", LLAMA_CPP, 1),
        Row("decode", "qwen3.5-35b-a3b-4-layers", "q4_k_m", LLAMA_CPP, 1),
        Row("prefill", "qwen3.5-35b-a3b-4-layers", "q4_k_m", LLAMA_CPP, 1),
    ],
}
