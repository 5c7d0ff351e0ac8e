"""Runs transformers with eager attention, which is the judge of rote's logits."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from transformers.modeling_gguf_pytorch_utils import load_gguf_checkpoint

DATA = Path(__file__).resolve().parents[2] / "tests" / "data"


def load_model(folder: Path, dtype: torch.dtype) -> Any:
    torch.set_float32_matmul_precision("highest")  # No TF32.
    torch.backends.cudnn.allow_tf32 = False
    transformers.logging.disable_progress_bar()
    takes_images = (folder / "preprocessor_config.json").exists()
    loader = transformers.AutoModelForImageTextToText if takes_images else transformers.AutoModelForCausalLM
    model, report = loader.from_pretrained(folder, dtype=dtype, attn_implementation="eager", output_loading_info=True)
    if report["missing_keys"]:
        raise SystemExit(f"{folder} lacks {sorted(report['missing_keys'])}")
    if takes_images and dtype != torch.float32 and model.config.model_type in ("idefics3", "smolvlm"):
        # Rounded coordinates send some patches to a neighbour's position, which would widen the 16-bit tolerance.
        model.model.vision_model.embeddings.position_embedding.register_forward_pre_hook(
            lambda _, ids: torch.arange(ids[0].shape[1], device=ids[0].device).expand_as(ids[0])
        )
    return model


def load_with_weights(folder: Path, weights: dict[str, NDArray[np.float32]]) -> Any:
    """In float32, with some of its weights replaced."""
    model = load_model(folder, torch.float32)
    for name, values in weights.items():
        model.get_parameter(name).data = torch.from_numpy(values).contiguous()
    return model


def round_inputs_to_fp8(model: Any) -> None:
    """Gives the layers' matrices FP8 activations with a scale for each token, as FP8 checkpoints are meant to run."""

    def rounded(_: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        scales = inputs[0].abs().amax(-1, keepdim=True) / torch.finfo(torch.float8_e4m3fn).max
        return (inputs[0] / scales).to(torch.float8_e4m3fn).float() * scales

    for name, module in model.named_modules():
        if name.endswith("_proj"):
            module.register_forward_pre_hook(rounded)


def load_gguf_model(path: Path) -> Any:
    """Dequantised to float32 by the steps of from_pretrained, which would also ask for the accelerate package."""
    torch.set_float32_matmul_precision("highest")
    config = transformers.AutoConfig.from_pretrained(path.parent, gguf_file=path.name)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32, attn_implementation="eager")
    tensors = load_gguf_checkpoint(str(path), return_tensors=True, model_to_load=model)["tensors"]
    if config.tie_word_embeddings:
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    model.load_state_dict(tensors)
    return model.eval()


def logits_of(model: Any, token_ids: list[int], pixels: torch.Tensor | None = None) -> torch.Tensor:
    """Float32 [tokens, vocab] on the model's device. Row i is the distribution after token i."""
    images = {} if pixels is None else {"pixel_values": pixels.to(model.device)}
    with torch.no_grad():
        return model(torch.tensor([token_ids], device=model.device), use_cache=False, **images).logits[0].float()


def random_token_ids(count: int, vocab: int) -> list[int]:
    return list(torch.randint(vocab, (count,), generator=torch.Generator().manual_seed(0)).tolist())
