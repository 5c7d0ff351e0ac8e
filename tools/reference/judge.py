"""Runs transformers with eager attention, which is the judge of rote's logits."""

from pathlib import Path
from typing import Any

import torch
import transformers

DATA = Path(__file__).resolve().parents[2] / "tests" / "data"


def load_model(folder: Path, dtype: torch.dtype) -> Any:
    torch.set_float32_matmul_precision("highest")  # No TF32.
    transformers.logging.disable_progress_bar()
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager", output_loading_info=True
    )
    if report["missing_keys"]:
        raise SystemExit(f"{folder} lacks {sorted(report['missing_keys'])}")
    return model


def logits_of(model: Any, token_ids: list[int]) -> torch.Tensor:
    """Float32 [tokens, vocab] on the model's device. Row i is the distribution after token i."""
    with torch.no_grad():
        return model(torch.tensor([token_ids], device=model.device), use_cache=False).logits[0].float()


def random_token_ids(count: int, vocab: int) -> list[int]:
    return list(torch.randint(vocab, (count,), generator=torch.Generator().manual_seed(0)).tolist())
