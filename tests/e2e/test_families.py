"""Each family against transformers. tools/reference/family_models.py makes the checkpoints and expected values."""

import json

import numpy as np
import pytest
from test_accuracy import ABSENT, DATA, EMBEDDING, HEAD, Model, assert_same_bits, both_paths, read_weights

from tools.reference.accuracy import MAX_TOP_DIFFERENCE, Reference

FAMILIES = ["mistral", "qwen2", "qwen3", "gemma2", "gemma3_text", "phi3", "smollm3", "granite", "granitemoehybrid"]
each_family = pytest.mark.parametrize("family", FAMILIES)
SCHEDULES = [
    ["--max-batch", 1, "--no-prefix-cache"],
    ["--max-batch", 1],
    ["--prefill-chunk", 7],
    ["--kv-tokens", 96],
    [],
]


@pytest.fixture
def load(rote, tmp_path):
    return lambda family: Model(rote, DATA / "models" / f"tiny-{family}", f"tiny-{family}", tmp_path)


def answer_all(rote, folder, prompts, *flags):
    rows = "".join(json.dumps({"prompt_token_ids": prompt}) + "\n" for prompt in prompts)
    output = rote("batch", "-m", folder, "-", "-n", 10, "--logprobs", 0, *flags, input=rows).stdout
    return [json.loads(line) for line in output.splitlines()]


@both_paths
@pytest.mark.parametrize("attention", ["auto", "general"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@each_family
def test_logits_match_transformers(load, family, dtype, attention, path):
    model = load(family)
    if path and "stepwise" in model.expected:
        model.expected |= model.expected["stepwise"]
        model.reference = Reference(np.array(model.expected["top_ids"]), np.array(model.expected["logprobs"]))
    folder = model.folder if dtype == "bfloat16" else model.copy()
    assert model.error(model.logits(folder, "--attention", attention, *path), dtype != "float32") < 1


@each_family
def test_logits_do_not_depend_on_chunks(load, family):
    model = load(family)
    expected = model.logits(model.folder)
    for chunk in (1, 17):
        assert_same_bits(model.logits(model.folder, "--prefill-chunk", chunk), expected)


@each_family
def test_answers_do_not_depend_on_the_schedule(rote, load, family):
    model = load(family)
    # They share pages, and lie on both sides of the window and of LongRoPE's original length.
    prompts = [model.expected["token_ids"][:length] for length in (28, 50, 20, 32, 33, 23, 24, 31, 70, 28)]
    alone, *others = (answer_all(rote, model.folder, prompts, *flags) for flags in SCHEDULES)
    assert [len(row["token_ids"]) for row in alone] == [10] * len(prompts)
    assert others == [alone] * len(others)


def test_each_step_past_longropes_original_length_equals_a_pass_without_a_cache(rote, load):
    model = load("phi3")
    greedy = model.expected["greedy"]
    folder = model.copy()
    alone = rote(
        "run", "-m", folder, "--json", "-n", 10, "--logprobs", 0, "--token-ids", ",".join(map(str, greedy["prompt"]))
    ).json()
    _, among_others = answer_all(rote, folder, [model.expected["token_ids"], greedy["prompt"]])
    for result in (alone, among_others):
        assert result["token_ids"] == greedy["token_ids"]
        differences = np.array([entry["logprob"] for entry in result["logprobs"]]) - greedy["logprobs"]
        assert np.abs(differences).max() < MAX_TOP_DIFFERENCE


@pytest.mark.parametrize("name", ["longrope", "su", "yarn"])
def test_phi3_has_three_names_for_longrope(load, name):
    model = load("phi3")
    rope = model.config["rope_parameters"]
    scaling = {"type": name, "short_factor": rope["short_factor"], "long_factor": rope["long_factor"]}
    old = model.copy(rope_parameters=ABSENT, rope_scaling=scaling, partial_rotary_factor=0.75)
    assert_same_bits(model.logits(old), model.logits(model.copy()))


def test_qwen_slides_only_if_told_to(load):
    model = load("qwen2")
    full = model.logits(model.copy(sliding_window=256))
    assert not np.array_equal(model.logits(model.copy()), full)
    for keys in ({}, {"layer_types": ABSENT}):
        assert_same_bits(model.logits(model.copy(use_sliding_window=False, **keys)), full)


def test_gemma3_layer_types_may_be_a_list_a_pattern_or_absent(load):
    model = load("gemma3_text")
    weights = read_weights(model.folder)
    for name in [name for name in weights if ".layers.0." in name]:
        weights |= {name.replace(".0.", f".{layer}."): weights[name] for layer in range(2, 6)}

    def logits(layer_types=ABSENT, pattern=ABSENT):
        keys = {"layer_types": layer_types, "sliding_window_pattern": pattern}
        return model.logits(model.copy(weights, num_hidden_layers=6, sliding_window=8, **keys))

    types = ["sliding_attention"] * 5 + ["full_attention"]
    for keys in ({"layer_types": types}, {"pattern": 6}, {"layer_types": types, "pattern": 2}):
        assert_same_bits(logits(**keys), logits())
    assert not np.array_equal(logits(pattern=2), logits())


@pytest.mark.parametrize(
    ("prefix", "head"), [("language_model.model.", "language_model." + HEAD), ("model.language_model.", HEAD)]
)
def test_gemma3_runs_the_text_part_of_a_multimodal_checkpoint(load, prefix, head):
    model = load("gemma3_text")
    plain = read_weights(model.folder)
    weights = {name.replace("model.", prefix, 1): tensor for name, tensor in plain.items()}
    weights |= {head: 2 * plain[EMBEDDING], "multi_modal_projector.mm_soft_emb_norm.weight": np.ones(8)}
    folder = model.copy(weights)
    text = {key: value for key, value in model.config.items() if key not in ("rope_parameters", "architectures")}
    text["rope_scaling"] = {"rope_type": "linear", "factor": 8.0}
    config = {"model_type": "gemma3", "architectures": ["Gemma3ForConditionalGeneration"], "text_config": text}
    (folder / "config.json").write_text(json.dumps(config))
    assert_same_bits(model.logits(folder), 2 * model.logits(model.copy(final_logit_softcapping=None)))


def test_gemma_in_float16_survives_a_residual_beyond_its_range(load):
    model = load("gemma3_text")
    weights = read_weights(model.folder)
    weights["model.layers.0.post_feedforward_layernorm.weight"][:] = 60000  # Times values of up to about 3.
    weights["model.layers.1.mlp.gate_proj.weight"] *= 64  # GELU's tanh gets arguments in the thousands.
    logits = model.logits(model.copy(weights, np.float16))
    assert np.abs(logits - model.logits(model.copy(weights))).mean() < 0.05 * logits.std()

    weights["model.norm.weight"][0] = np.nan
    assert "not finite" in model.refusal(model.copy(weights, np.float16))


@pytest.mark.parametrize(
    "change",
    [
        {"layer_types": ["mamba"]},
        {"num_local_experts": 4},
        {"num_local_experts": ABSENT},
        {"position_embedding_type": "nope"},
    ],
)
def test_granite_with_layers_that_rote_lacks_is_refused_by_name(load, change):
    model = load("granitemoehybrid")
    assert next(iter(change)) in model.refusal(model.copy(**change))


def five_in_six_slide(model, window, context):
    weights = read_weights(model.folder)
    for name in [name for name in weights if ".layers.0." in name]:
        weights |= {name.replace(".0.", f".{layer}."): weights[name] for layer in range(2, 6)}
    keys = {"layer_types": ABSENT, "sliding_window_pattern": 6, "max_position_embeddings": context}
    return model.copy(weights, num_hidden_layers=6, sliding_window=window, **keys)


def test_sliding_layers_hold_only_their_window(rote, load):
    context = 32768
    folder = five_in_six_slide(load("gemma3_text"), 1024, context)
    flags = ["--max-batch", 1, "--prefill-chunk", 2048, "--stats"]
    held = rote("batch", "-m", folder, "-", *flags, input='{"prompt_token_ids":[1],"max_tokens":1}').stats()
    bytes_per_token = 6 * 2 * 64 * 4
    assert int(held["kv_tokens"]) >= context
    assert context * bytes_per_token / 6 < int(held["kv_bytes"]) < 0.3 * context * bytes_per_token


def test_freed_window_pages_change_no_bits_and_prefixes_are_still_shared(rote, load):
    model = load("gemma3_text")
    folder = five_in_six_slide(model, 24, 2048)
    text = model.expected["token_ids"] * 8
    prompts = [text[:700] + text[row : row + 20] for row in range(1, 7)]
    rows = "".join(json.dumps({"prompt_token_ids": prompt}) + "\n" for prompt in prompts)

    def run(*flags):
        return rote("batch", "-m", folder, "-", "-n", 40, "--logprobs", 0, "--stats", *flags, input=rows)

    # In one chunk, a prompt's pages are all held at once.
    whole = run("--no-prefix-cache", "--prefill-chunk", 8192)
    for flags in (["--max-batch", 1], ["--max-batch", 3], ["--max-batch", 6, "--kv-tokens", 800]):
        tight = run("--prefill-chunk", 32, *flags)
        assert tight.stdout == whole.stdout
        assert int(tight.stats()["cached_prompt_tokens"]) >= 2 * 688
