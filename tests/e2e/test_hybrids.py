"""Models with experts or recurrent layers. tools/reference/hybrid_models.py makes them and their expected values."""

import json
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
from checkpoints import update_json
from conftest import MODELS, ROOT
from jobs import lines, parse
from test_accuracy import ABSENT, HEAD, Model, assert_same_bits, both_paths, read_weights

from tools.reference.accuracy import MAX_KL_RATIO, MAX_TOP_DIFFERENCE, Reference
from tools.reference.quantised_folder import write_folder

FAMILIES = ["qwen3_moe", "qwen3_5_text", "qwen3_5_moe_text"]
each_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture
def load(rote, tmp_path):
    return lambda family: Model(rote, MODELS / f"tiny-{family}", f"tiny-{family}", tmp_path)


@pytest.fixture
def talker(load, tiny_llama):
    """The model with both, and with tiny-llama's tokenizer."""
    model = load("qwen3_5_moe_text")
    folder = model.copy(max_position_embeddings=4096)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(tiny_llama / name, folder / name)
    return folder


def stacked_experts(weights):
    stacked = {name: tensor for name, tensor in weights.items() if ".experts." not in name}
    for first in [name for name in weights if name.endswith(".experts.0.down_proj.weight")]:
        prefix = first.removesuffix("0.down_proj.weight")
        gate, up, down = (
            np.stack([weights[f"{prefix}{expert}.{kind}_proj.weight"] for expert in range(4)])
            for kind in ("gate", "up", "down")
        )
        stacked |= {prefix + "gate_up_proj": np.concatenate([gate, up], 1), prefix + "down_proj": down}
    return stacked


@both_paths
@each_family
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_logits_match_transformers(load, family, path, dtype):
    model = load(family)
    is_16_bit = dtype == "bfloat16"
    assert model.error(model.logits(model.folder if is_16_bit else model.copy(), *path), is_16_bit) < 1


@each_family
def test_logits_do_not_depend_on_chunks_or_threads(load, family):
    model = load(family)
    expected = model.logits(model.folder)
    for chunk, threads in [(1, 1), (2, 3), (17, 2)]:
        assert_same_bits(model.logits(model.folder, "--prefill-chunk", chunk, "--threads", threads), expected)


@each_family
def test_llama_cpps_file_gives_the_logits_of_its_folder(load, family):
    """Its value heads are in another order, and it has a draft head."""
    model = load(family)
    folder = model.folder
    if family == "qwen3_moe":
        weights = {name: tensor for name, tensor in read_weights(folder).items() if ".layers.1." not in name}
        folder = model.copy(weights, num_hidden_layers=1, mlp_only_layers=[], norm_topk_prob=True)
    logits = model.logits(f"{model.folder}.gguf")
    if model.rote.device == "cpu":
        assert np.abs(logits - model.logits(folder)).max() < MAX_TOP_DIFFERENCE
    else:
        reference = Reference.from_logits(model.logits(folder, "--device", "cpu"))
        assert reference.mean_bucket_kl(logits) < MAX_KL_RATIO * model.expected["bf16_bucket_kl"]


@pytest.mark.parametrize("family", ["qwen3_moe", "qwen3_5_moe_text"])
@pytest.mark.parametrize("flags", [[], ["--quantize", "q4_0"]])
def test_experts_may_be_stacked(load, family, flags):
    model = load(family)
    stacked = model.copy(stacked_experts(read_weights(model.folder)))
    assert_same_bits(model.logits(stacked, *flags), model.logits(model.copy(), *flags))


@pytest.mark.parametrize("family", ["qwen3_5_text", "qwen3_5_moe_text"])
def test_a_multimodal_checkpoint_runs_its_text(load, family):
    model = load(family)
    weights = {
        name.replace("model.", "model.language_model."): tensor for name, tensor in read_weights(model.folder).items()
    }
    folder = model.copy(weights | {"model.visual.pos_embed.weight": np.ones((2, 2)), "mtp.fc.weight": np.ones((2, 2))})
    config = {"model_type": family.removesuffix("_text"), "tie_word_embeddings": HEAD not in weights}
    (folder / "config.json").write_text(json.dumps(config | {"text_config": model.config}))
    assert_same_bits(model.logits(folder), model.logits(model.copy()))


def test_layer_types_may_be_an_interval(load):
    model = load("qwen3_5_text")
    assert_same_bits(
        model.logits(model.copy(layer_types=ABSENT, full_attention_interval=2)), model.logits(model.copy())
    )


def test_a_tie_goes_to_the_lowest_experts(load):
    model = load("qwen3_moe")
    weights = read_weights(model.folder)
    weights["model.layers.0.mlp.gate.weight"][:] = 0
    expected = model.logits(model.copy(weights))
    for expert in (2, 3):
        weights[f"model.layers.0.mlp.experts.{expert}.down_proj.weight"][:] = np.nan
    assert_same_bits(model.logits(model.copy(weights)), expected)


@pytest.mark.parametrize(
    "name", ["mlp.gate.weight", "mlp.shared_expert_gate.weight", "linear_attn.A_log", "linear_attn.in_proj_b.weight"]
)
def test_a_nan_is_not_hidden(load, name):
    model = load("qwen3_5_moe_text")
    weights = read_weights(model.folder)
    weights[f"model.layers.0.{name}"][-1] = np.nan
    assert "not finite" in model.refusal(model.copy(weights))


@pytest.mark.parametrize("name", ["fp8-blocks", "awq", "modelopt-nvfp4"])
@each_family
def test_quantised_matrices_give_what_their_values_give(load, tmp_path, family, name):
    """But for the rounding of activations to 8 bits, which Q8_0 has too, or on a GPU to FP8."""
    model = load(family)
    values = write_folder(model.folder, name, tmp_path / name)
    widened = model.copy(read_weights(model.folder) | values)
    reference = Reference.from_logits(model.logits(widened))
    logits = model.logits(tmp_path / name)
    alike = "fp8" if "fp8" in name and model.rote.device != "cpu" else "q8_0"
    assert reference.mean_bucket_kl(logits) < reference.mean_bucket_kl(model.logits(widened, "--quantize", alike))
    assert_same_bits(model.logits(tmp_path / name, "--prefill-chunk", 3), logits)


@pytest.mark.parametrize("flags", [[], ["--quantize", "q4_0"]])
def test_same_tokens_however_batched(rote, talker, flags):
    command = [sys.executable, ROOT / "tools/bench/same_tokens.py", rote.executable, talker, "--rows", "60"]
    command += ["--device", rote.device]
    process = subprocess.run([*command, "--", *flags], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


def test_labels_keep_their_bits_in_any_batch(rote, talker):
    labels = ["the tide", "the tide comes in", "the sea", "a boat", "a bell rings"]
    array = {"type": "array", "items": {"enum": labels}, "minItems": 3, "maxItems": 3}
    kinds = [{"choices": labels}, {"schema": array, "temperature": 9}, {"continuation": labels[1]}, {"max_tokens": 30}]
    rows = [{"id": index, "prompt": "Go " * index + "!"} | kinds[index % len(kinds)] for index in range(40)]

    def run(*flags):
        output = rote("batch", "-m", talker, "-", "-n", 200, "--logprobs", 2, *flags, input=lines(rows)).stdout
        return sorted(parse(output), key=lambda record: record["id"])

    alone = run("--max-batch", 1, "--no-prefix-cache")
    random.Random(0).shuffle(rows)
    for flags in ([], ["--max-batch", 7, "--kv-tokens", 320, "--prefill-chunk", 17]):
        assert run(*flags) == alone


def test_a_choice_scores_as_its_continuation_does(rote, talker):
    """A continuation runs straight through, where choices rewind the state."""
    labels = ["the tide comes in", "the sea", "a boat", "a bell rings"]
    rows = [{"prompt": "Go!", "choices": labels}, *({"prompt": "Go!", "continuation": label} for label in labels)]
    chosen, *scored = parse(rote("batch", "-m", talker, "-", input=lines(rows)).stdout)
    assert [score["logprob"] for score in chosen["choice_scores"]] == pytest.approx(
        [record["logprob"] for record in scored], abs=1e-4
    )


@pytest.mark.parametrize("flags", [[], ["--max-batch", 1], ["--choice", "the sea", "--choice", "a boat"]])
def test_a_shared_prefix_costs_one_pass(rote, talker, tmp_path, flags):
    tokens = random.Random(0)
    prefix = tokens.choices(range(3, 384), k=1500)
    rows = [{"prompt_token_ids": prefix + tokens.choices(range(3, 384), k=100)} for _ in range(60)]
    (tmp_path / "rows.jsonl").write_text(lines(rows))
    stats = rote("batch", "-m", talker, tmp_path / "rows.jsonl", "-n", 8, "--stats", *flags).stats()
    # The second row may be read only after the first has started.
    assert int(stats["cached_prompt_tokens"]) >= 58 * 1488


@pytest.mark.parametrize("flags", [[], ["--max-batch", 1]])
def test_rows_that_cycle_through_prefixes_find_each(rote, talker, flags):
    tokens = random.Random(0)
    prefixes = [tokens.choices(range(3, 384), k=128) for _ in range(12)]
    rows = [{"prompt_token_ids": prefixes[row % 12] + [3 + row]} for row in range(72)]
    stats = rote("batch", "-m", talker, "-", "-n", 2, "--stats", *flags, input=lines(rows)).stats()
    assert int(stats["cached_prompt_tokens"]) >= 48 * 128


def test_a_chat_does_not_compute_its_earlier_turns_again(rote, talker):
    chat = ["chat", "-m", talker, "-n", 5, "--stats"]
    turns = "Tell me of the tide. " * 30 + "\nAnd then?\n"
    cached = rote(*chat, input=turns)
    assert cached.stdout == rote(*chat, "--no-prefix-cache", input=turns).stdout
    assert int(cached.stats()["cached_prompt_tokens"]) > 200


def test_a_gpu_refuses_heads_that_its_kernels_cannot_hold(load):
    model = load("qwen3_5_text")
    if model.rote.device == "cpu":
        pytest.skip("needs a GPU")
    weights = read_weights(model.folder)
    for name, tensor in weights.items():
        if name.endswith(("in_proj_qkv.weight", "conv1d.weight")):
            weights[name] = np.resize(tensor, (2 * 2 * 136 + 6 * 16, *tensor.shape[1:]))
    assert "136 elements in a recurrent head" in model.refusal(model.copy(weights, linear_key_head_dim=136))


@pytest.mark.parametrize(
    ("family", "change", "words"),
    [
        ("qwen3_moe", {"num_experts_per_tok": 5}, "num_experts_per_tok is 5"),
        ("qwen3_moe", {"num_local_experts": 3, "num_experts": 3}, "mlp.gate.weight"),
        ("qwen3_moe", {"moe_intermediate_size": 24}, "multiple of 16"),
        ("qwen3_moe", {"mlp_only_layers": []}, "layers.1.mlp.gate.weight"),
        ("qwen3_5_text", {"linear_conv_kernel_dim": 3}, "linear_conv_kernel_dim is 3"),
        ("qwen3_5_text", {"linear_num_key_heads": 4}, "must divide"),
        ("qwen3_5_text", {"output_gate_type": "sigmoid"}, '"sigmoid"'),
        ("qwen3_5_text", {"attn_output_gate": False}, "attn_output_gate"),
        ("qwen3_5_text", {"layer_types": ["linear_attention"] * 3}, "a layer of full_attention"),
        ("qwen3_5_text", {"layer_types": ["mamba", "full_attention", "mamba"]}, "layer_types"),
        ("qwen3_5_text", {"num_experts": 4}, "mixture-of-experts"),
        ("qwen3_5_text", {"model_type": "qwen3_next"}, '"qwen3_next"'),
    ],
)
def test_what_it_cannot_honour_is_refused_by_name(load, family, change, words):
    model = load(family)
    folder = model.copy()
    update_json(folder / "config.json", **change)
    assert words in model.refusal(folder)
