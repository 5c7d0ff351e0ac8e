"""tools/reference/gemma4_models.py and gpt_oss_model.py make the tiny models and their expected values."""

import json
import lzma
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from checkpoints import add_tokens, update_json
from conftest import MODELS, ROOT
from test_accuracy import ABSENT, EMBEDDING, Model, assert_same_bits, both_paths, read_weights
from test_gguf import read_cases

from tools.reference.accuracy import MAX_KL_RATIO, MAX_QUANTISED_KL, MAX_TOP_DIFFERENCE, Reference

NAMES = ["gemma4_text", "gemma4_moe", "gpt_oss"]
PACKED = MODELS / "tiny-gpt_oss-mxfp4"
each_model = pytest.mark.parametrize("name", NAMES)


@pytest.fixture
def load(rote, tmp_path):
    return lambda name: Model(rote, MODELS / f"tiny-{name}", f"tiny-{name}", tmp_path)


def without(weights, *parts):
    return {name: tensor for name, tensor in weights.items() if not any(part in name for part in parts)}


@both_paths
@each_model
@pytest.mark.parametrize(("dtype", "attention"), [("bfloat16", "auto"), ("float32", "auto"), ("float32", "general")])
def test_logits_match_transformers(load, name, path, dtype, attention):
    model = load(name)
    is_16_bit = dtype == "bfloat16"
    logits = model.logits(model.folder if is_16_bit else model.copy(), "--attention", attention, *path)
    assert model.error(logits, is_16_bit) < 1


@each_model
def test_logits_do_not_depend_on_chunks_or_threads(load, name):
    model = load(name)
    expected = model.logits(model.folder)
    for chunk, threads in [(1, 1), (17, 3)]:
        assert_same_bits(model.logits(model.folder, "--prefill-chunk", chunk, "--threads", threads), expected)


@each_model
def test_llama_cpps_file_gives_the_logits_of_its_folder(load, name):
    model = load(name)
    assert model.error(model.logits(f"{model.folder}.gguf"), is_16_bit=True) < 1


@both_paths
def test_mxfp4_experts_as_published(load, path):
    model = load("gpt_oss")
    logits = model.logits(PACKED, *path)
    on_cpu = model.rote.device == "cpu"
    limit = MAX_QUANTISED_KL if on_cpu else MAX_KL_RATIO * model.expected["bf16_bucket_kl"]
    assert model.reference.mean_bucket_kl(logits) < limit
    assert np.abs(model.logits(f"{PACKED}.gguf", *path) - logits).max() < MAX_TOP_DIFFERENCE


@each_model
def test_quantising_weights_that_q8_0_holds_exactly_only_rounds_activations(load, name):
    def on_the_grid(tensor_name, tensor):
        is_transposed = name == "gpt_oss" and tensor.ndim == 3
        rows = tensor.swapaxes(1, 2) if is_transposed else tensor
        if rows.ndim < 2 or rows.shape[-1] % 32 or "bias" in tensor_name:
            return tensor
        groups = rows.reshape(-1, 32)
        step = np.float32(np.float16(np.abs(groups).max(1, keepdims=True) / 127))
        rows = (np.round(groups / step) * step).reshape(rows.shape)
        return np.ascontiguousarray(rows.swapaxes(1, 2) if is_transposed else rows)

    model = load(name)
    folder = model.copy({key: on_the_grid(key, tensor) for key, tensor in read_weights(model.folder).items()})
    kl = Reference.from_logits(model.logits(folder)).mean_bucket_kl(model.logits(folder, "--quantize", "q8_0"))
    assert 0 < kl < max(5 * model.expected["bf16_bucket_kl"], MAX_QUANTISED_KL)


@each_model
def test_same_tokens_however_batched(rote, load, name):
    folder = load(name).copy(max_position_embeddings=4096, dtype=np.float16)
    command = [sys.executable, ROOT / "tools/bench/same_tokens.py", rote.executable, folder, "--rows", "40"]
    process = subprocess.run([*command, "--device", rote.device], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.parametrize("name", NAMES[:2])
def test_a_multimodal_checkpoint_runs_its_text_and_refuses_pictures(rote, load, name, tmp_path):
    model = load(name)
    weights = {f"model.language_model.{name[6:]}": tensor for name, tensor in read_weights(model.folder).items()}
    folder = model.copy(weights | {"model.vision_tower.x": np.ones(2), "model.embed_audio.x": np.ones(2)})
    (folder / "config.json").write_text(json.dumps({"model_type": "gemma4", "text_config": model.config}))
    assert_same_bits(model.logits(folder), model.logits(model.copy()))
    assert "only the text" in rote.error("run", "-m", folder, "--token-ids", 1, "--image", tmp_path / "a.png", code=2)


def test_the_unified_model_has_no_inputs_for_its_layers(load):
    model = load("gemma4_text")
    weights = without(read_weights(model.folder), "per_layer")
    unified = model.copy(weights, model_type="gemma4_unified_text", hidden_size_per_layer_input=ABSENT)
    assert_same_bits(model.logits(unified), model.logits(model.copy(weights, hidden_size_per_layer_input=0)))


def test_the_global_layers_sizes_may_have_their_older_keys(load):
    model = load("gemma4_moe")
    older = model.copy(per_layer_config=ABSENT, num_global_key_value_heads=1)
    assert_same_bits(model.logits(older), model.logits(model.copy()))


def test_keys_and_values_that_a_sharing_layer_stores_are_not_read(load):
    model = load("gemma4_text")
    unused = {f"model.layers.4.self_attn.{name}.weight": np.full(3, np.nan) for name in ("k_proj", "v_proj", "k_norm")}
    assert_same_bits(model.logits(model.copy(read_weights(model.folder) | unused)), model.logits(model.copy()))


def test_a_long_prompt_stops_at_the_last_layer_that_stores(rote, load):
    model = load("gemma4_text")
    ids = model.expected["token_ids"]
    flags = ["-m", model.copy(), "--json", "-n", 1, "--logprobs", 1, "--token-ids", ",".join(map(str, ids))]
    (entry,) = rote("run", *flags, "--prefill-chunk", 30).json()["logprobs"]
    assert entry["token_id"] == model.expected["top_ids"][-1][0]
    assert entry["logprob"] == pytest.approx(model.expected["logprobs"][-1][0], abs=MAX_TOP_DIFFERENCE)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("gpt_oss", "mlp.experts.gate_up_proj_bias"),
        ("gpt_oss", "self_attn.sinks"),
        ("gpt_oss", "mlp.router.bias"),
        ("gemma4_moe", "layer_scalar"),
        ("gemma4_moe", "router.per_expert_scale"),
    ],
)
@pytest.mark.parametrize("half", [0, -1])
def test_a_nan_is_not_hidden(load, name, tensor, half):
    model = load(name)
    weights = read_weights(model.folder)
    weights[f"model.layers.0.{tensor}"][..., slice(None) if "scale" in tensor else half] = np.nan
    assert "not finite" in model.refusal(model.copy(weights))


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("gemma4_text", {"use_bidirectional_attention": "all"}, '"all"'),
        ("gemma4_text", {"num_kv_shared_layers": 4}, "a cache of its own"),
        ("gemma4_text", {"vocab_size_per_layer_input": 64}, "vocab_size_per_layer_input is 64"),
        ("gemma4_text", {"per_layer_config": {"1": {"intermediate_size": 8}}}, "intermediate_size is 8"),
        ("gemma4_text", {"per_layer_config": {"9": {}}}, "numbers of layers"),
        ("gemma4_text", {"per_layer_config": {"1": {"head_dim": 64}}}, "one shape"),
        ("gemma4_text", {"rope_parameters": {"full_attention": {}}}, "sliding_attention"),
        ("gemma4_text", {"hidden_size_per_layer_input": 0}, "per_layer_input_gate"),
        ("gemma4_moe", {"top_k_experts": None}, "top_k_experts"),
        ("gemma4_moe", {"enable_moe_block": False}, "experts.down_proj"),
        ("gpt_oss", {"swiglu_limit": 9}, "swiglu_limit is 9"),
        ("gpt_oss", {"attention_bias": False}, "k_proj.bias"),
    ],
)
def test_what_it_cannot_honour_is_refused_by_name(load, name, change, words):
    model = load(name)
    assert words in model.refusal(model.copy(**change))


def test_gemma_4s_vocabulary_passes_its_cases(rote, outside, tmp_path):
    model = tmp_path / "vocabulary.gguf"
    model.write_bytes(lzma.decompress((outside / "next/gemma4-vocab.gguf.xz").read_bytes()))
    cases = read_cases(outside / "next/gemma4.cases.jsonl")
    assert len(cases) == 46
    for case in cases:
        assert rote("tokenize", "-m", model, "--no-special", input=case["text"]).json() == case["ids"], case["text"]
    ids = json.dumps([token for case in cases for token in case["ids"]])
    assert rote("tokenize", "-m", model, "--decode", input=ids).stdout == "".join(case["text"] for case in cases)
    chat = rote("tokenize", "-m", model, "--chat", input=json.dumps({"prompt": "<|tool_call><turn|>"})).json()
    assert (chat.count(2), chat.count(48), chat.count(106)) == (1, 0, 1)


def test_raw_text_gets_a_bos_that_the_tokenizer_leaves_out(rote, model_copy):
    add_tokens(model_copy, "<bos>", "<|turn>", special=True)
    assert rote("tokenize", "-m", model_copy, input="a").json()[:-1] == [384]


def make_chain(load, tiny_llama, name, marks, chain):
    """A model of that family which follows each token of the chain with the next, and anything else with the first."""
    model = load(name)
    folder = model.copy(vocab_size=400, tie_word_embeddings=False, final_logit_softcapping=None)
    for file in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(tiny_llama / file, folder / file)
    add_tokens(folder, *marks, special=True)
    add_tokens(folder, *(token for token in chain if token not in marks))
    ids = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    states, head = np.zeros(400, int), np.full((400, 32), -8.0)
    for state, token in enumerate(chain):
        states[ids[token]], head[ids[token], state] = state + 1, 8
    weights = {name: tensor * 0 + ("scalar" in name) for name, tensor in read_weights(model.folder).items()}
    weights |= {EMBEDDING: np.eye(32)[states], "model.norm.weight": np.ones(32), "lm_head.weight": head}
    safetensors.numpy.save_file({name: np.float32(x) for name, x in weights.items()}, folder / "model.safetensors")
    return folder


def test_gemma_4_thinks_in_its_channel_and_stops_at_the_turns_end(rote, load, tiny_llama):
    marks = ["<|channel>", "<channel|>", "<turn|>"]
    chain = [marks[0], "thought", "Ċ", "Hmm", "Yes", marks[1], "Four", marks[2]]
    folder = make_chain(load, tiny_llama, "gemma4_moe", marks, chain)
    update_json(folder / "tokenizer_config.json", chat_template="{{ messages[0].content }}")
    result = rote("run", "-m", folder, "--json", "2+2?").json()
    assert (result["reasoning"], result["text"], result["finish_reason"]) == ("HmmYes", "Four", "stop")
    result = rote("run", "-m", folder, "--json", "--thinking-budget", 1, "2+2?").json()
    assert (result["reasoning"], result["text"], result["reached_thinking_budget"]) == ("Hmm", "Four", True)


def test_gpt_oss_goes_on_past_the_end_of_a_message(rote, load, tiny_llama):
    marks = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>"]
    chain = [marks[1], "analysis", marks[2], "Hmm", marks[3], marks[4]]
    folder = make_chain(load, tiny_llama, "gpt_oss", marks, chain)
    update_json(folder / "config.json", eos_token_id=387)  # <|end|>, as llama.cpp's list of end tokens has it.
    template = "{{ reasoning_effort }}<|start|>user<|message|>{{ messages[0].content }}<|end|><|start|>assistant"
    update_json(folder / "tokenizer_config.json", chat_template=template)
    result = rote("run", "-m", folder, "--json", "2+2?", code=3).json()
    assert (result["reasoning"], result["token_ids"][-1], result["error"]["code"]) == ("Hmm", 387, "truncated")

    result = rote("run", "-m", folder, "--json", "--thinking-budget", 1, "2+2?").json()
    assert (result["reasoning"], result["text"], result["finish_reason"]) == ("Hmm", "Hmm", "stop")
    result = rote(
        "run", "-m", folder, "--json", "--thinking-budget", 1, "--choice", "yes", "--choice", "no", "?"
    ).json()
    assert result["reasoning"] == "Hmm" and result["text"] in ("yes", "no")
    assert "low, medium and high" in rote.error("run", "-m", folder, "--reasoning-effort", "xhigh", "?", code=2)
    assert "no switch" in rote.error("run", "-m", folder, "--think", "off", "?", code=2)

    row = json.dumps({"prompt": "2+2?", "continuation": "Hmm"})
    assert rote("batch", "-", "-m", folder, input=row).json()["greedy"]  # It follows <|message|>.
