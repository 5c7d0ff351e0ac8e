"""FP8, int4 and FP4 checkpoints. tools/reference/quantised_folder_cases.py makes the expected values."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from checkpoints import update_json
from test_accuracy import DATA, assert_same_bits, both_paths, read_weights

from tools.reference.accuracy import MAX_KL_RATIO, MAX_QUANTISED_KL, Reference
from tools.reference.pictures import write_pattern
from tools.reference.quantised_folder import quantise_tensors, write_folder, write_safetensors
from tools.reference.quantised_formats import FORMATS

EXPECTED = np.load(DATA / "expected/tiny-llama-quantised.npz")
DOWN = "model.layers.1.mlp.down_proj."


class Quantised:
    """tiny-llama in one format. Changes to `tensors` are saved before each run."""

    def __init__(self, rote, source, name, folder):
        self.rote, self.name, self.folder = rote, name, folder
        write_folder(source, name, folder)
        self.tensors = quantise_tensors(source, name)[0]

    def configure(self, **changes):
        update_json(self.folder / "config.json", quantization_config=FORMATS[self.name].config | changes)

    def logits(self, *flags):
        write_safetensors(self.folder, self.tensors)
        return logits_of(self.rote, self.folder, self.folder / "logits.npy", *flags)

    def refusal(self, *flags, code=3):
        write_safetensors(self.folder, self.tensors)
        return self.rote.error("score", "-m", self.folder, "--token-ids", "1,2", *flags, code=code)


def logits_of(rote, folder, path, *flags):
    rote("score", "-m", folder, "--token-ids", ",".join(map(str, EXPECTED["token_ids"])), "--logits", path, *flags)
    return np.load(path)


def error(logits, name, device):
    """As a share of the tolerance. Only a GPU may have FP8 activations."""
    reference = Reference(EXPECTED[f"{name} top_ids"], EXPECTED[f"{name} logprobs"].astype(np.float64))
    has_fp8 = "fp8" in name and device != "cpu"
    return reference.mean_bucket_kl(logits) / (
        MAX_KL_RATIO * EXPECTED[f"{name} fp8_bucket_kl"] if has_fp8 else MAX_QUANTISED_KL
    )


@pytest.fixture
def make(rote, tiny_llama, tmp_path):
    return lambda name: Quantised(rote, tiny_llama, name, tmp_path / name)


@both_paths
@pytest.mark.parametrize("name", FORMATS)
def test_each_format_matches_transformers(make, device, name, path):
    assert error(make(name).logits(*path), name, device) < 1


@both_paths
def test_quantize_fp8_has_a_scale_for_each_row(rote, tiny_llama, tmp_path, path):
    logits = logits_of(rote, tiny_llama, tmp_path / "logits.npy", "--quantize", "fp8", *path)
    assert error(logits, "compressed-fp8-channels", rote.device) < 1


def test_zero_points_that_are_off_by_one_fail(make):
    model = make("gptq-v2")
    model.configure(checkpoint_format="gptq")
    assert error(model.logits(), model.name, model.rote.device) > 1


def test_info_counts_what_a_gpu_widens(rote, make, tiny_llama):
    """Queries, keys and values are one matrix there, so with unquantised values they take what three such take."""
    stored = dict(safetensors.deserialize((tiny_llama / "model.safetensors").read_bytes()))

    def memory(model, kinds):
        for name, tensor in stored.items():
            if name.endswith(tuple(f".{kind}_proj.weight" for kind in kinds)):
                prefix = name.removesuffix("weight")
                model.tensors = {key: part for key, part in model.tensors.items() if not key.startswith(prefix)}
                model.tensors[name] = ("BF16", np.frombuffer(tensor["data"], np.uint16).reshape(tensor["shape"]))
        write_safetensors(model.folder, model.tensors)
        info = dict(line.split(": ", 1) for line in rote("info", "-m", model.folder).stdout.splitlines())
        return info["memory_on_gpu"]

    model = make("awq")
    assert memory(model, "") != memory(model, "v") == memory(model, "qkv")


def test_ignoring_act_order_fails(make):
    model = make("gptq-act-order")
    model.configure(desc_act=False)
    model.tensors = {name: tensor for name, tensor in model.tensors.items() if not name.endswith("g_idx")}
    assert error(model.logits(), model.name, model.rote.device) > 1


@pytest.mark.parametrize("name", ["fp8-blocks", "compressed-fp8-channels", "awq", "gptq-act-order", "modelopt-nvfp4"])
def test_logits_do_not_depend_on_chunks(make, name):
    model = make(name)
    expected = model.logits()
    for chunk in (1, 7, 33):
        assert_same_bits(model.logits("--prefill-chunk", chunk), expected)


def test_scales_for_activations_and_the_cache_change_nothing(make):
    model = make("modelopt-fp8")
    expected = model.logits()
    for name in (DOWN + "input_scale", "model.layers.0.self_attn.k_proj.k_scale", "model.layers.0.self_attn.v_scale"):
        model.tensors[name] = ("F32", np.array(0.3, np.float32))
    assert_same_bits(model.logits(), expected)


def test_an_old_modelopt_folder_has_its_settings_in_a_file_of_their_own(make):
    model = make("modelopt-nvfp4")
    expected = model.logits()
    update_json(model.folder / "config.json", quantization_config=None)
    (model.folder / "hf_quant_config.json").write_text(json.dumps({"quantization": {"quant_algo": "NVFP4"}}))
    assert_same_bits(model.logits(), expected)


def test_auto_round_is_packed_as_gptq(make):
    model = make("gptq")
    expected = model.logits()
    model.configure(quant_method="auto-round", packing_format="auto_round:auto_gptq")
    assert_same_bits(model.logits(), expected)


@pytest.mark.parametrize("packing", ["auto_round", "auto_round:gptq", "auto_round:gptqmodel"])
def test_auto_rounds_other_packings_are_read_if_symmetric(make, packing):
    model = make("gptq-v2")

    def set_zeros(word):
        for name, (dtype, zeros) in model.tensors.items():
            if name.endswith("qzeros"):
                model.tensors[name] = (dtype, np.full_like(zeros, word))

    set_zeros(0x88888888)
    expected = model.logits()
    model.configure(quant_method="auto-round", packing_format=packing)
    for word in (0x88888888, 0x77777777):
        set_zeros(word)
        assert_same_bits(model.logits(), expected)
    set_zeros(0x77777778)
    assert "not symmetric" in model.refusal()


def test_a_dense_sparsity_config_changes_nothing(make):
    model = make("compressed-int4")
    expected = model.logits()
    model.configure(sparsity_config={"format": "dense", "global_sparsity": 0.1})
    assert_same_bits(model.logits(), expected)


def test_a_16_bit_matrix_may_be_joined_to_one_with_act_order(make, tiny_llama):
    model = make("gptq-act-order")
    gate = "model.layers.0.mlp.gate_proj."
    model.tensors = {name: tensor for name, tensor in model.tensors.items() if not name.startswith(gate)}
    model.tensors[gate + "weight"] = ("F32", quantise_tensors(tiny_llama, model.name)[1][gate + "weight"])
    assert error(model.logits(), model.name, model.rote.device) < 1


@pytest.mark.parametrize("table", ["lm_head.", "model.embed_tokens."])
def test_a_tensor_that_would_change_a_quantised_table_is_refused(make, table):
    model = make("modelopt-nvfp4")
    parts, _ = FORMATS[model.name].quantise(np.random.default_rng(0).normal(0, 0.3, (384, 64)).astype(np.float32))
    model.tensors |= {table + suffix: part for suffix, part in parts.items()}
    assert np.isfinite(model.logits()).all()
    model.tensors[table + "pre_quant_scale"] = ("F32", np.ones(64, np.float32))
    assert table + "pre_quant_scale" in model.refusal()


def test_a_bias_that_the_model_lacks_must_be_zero(make):
    model = make("gptq")
    expected = model.logits()
    model.tensors[DOWN + "bias"] = ("F16", np.zeros(64, np.float16))
    assert_same_bits(model.logits(), expected)
    model.tensors[DOWN + "bias"] = ("F16", np.ones(64, np.float16))
    assert DOWN + "bias" in model.refusal()


def test_the_settings_are_part_of_the_hash(rote, make):
    model = make("gptq-v2")
    run = ["run", "-m", model.folder, "--json", "-n", 1, "Hello"]
    first = rote(*run).json()["request_hash"]
    model.configure(checkpoint_format="gptq")
    assert rote(*run).json()["request_hash"] != first


def group(**weights):
    return {"config_groups": {"group_0": {"weights": weights}}}


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("awq", {"quant_method": "bitsandbytes"}, '"bitsandbytes"'),
        ("awq", {"quant_method": None}, "MLX"),
        ("awq", {"quant_method": "fp8"}, "names neither"),
        ("awq", {"quant_method": "gptq"}, "qweight"),
        ("awq", {"version": "gemv"}, '"gemv"'),
        ("awq", {"zero_point": False}, "zero_point"),
        ("gptq", {"bits": 8}, "bits is 8"),
        ("gptq", {"checkpoint_format": "marlin"}, '"marlin"'),
        ("gptq", {"quant_method": "auto-round"}, "packing_format"),
        ("modelopt-fp8", {"quant_algo": "W4A8_AWQ"}, '"W4A8_AWQ"'),
        ("fp8-blocks", {"weight_block_size": None}, "fits no block size"),
        ("fp8-blocks", {"weight_block_size": [128]}, "two sizes"),
        ("compressed-int4", {"format": "int-quantized"}, '"int-quantized"'),
        ("compressed-int4", {"transform_config": {"config_groups": {"u": {}}}}, "transform_config"),
        ("compressed-int4", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparsity_config"),
        ("compressed-int4", group(type="int", num_bits=8), "num_bits is 8"),
        ("compressed-int4", group(type="int", num_bits=4, symmetric=False), "weight_zero_point"),
        ("compressed-int4", group(type="int", num_bits=4, actorder="group"), "weight_g_idx"),
    ],
)
def test_unsupported_settings_are_refused_by_name(make, name, change, words):
    model = make(name)
    model.configure(**change)
    assert words in model.refusal()


@pytest.mark.parametrize(
    ("name", "suffix", "damage", "words"),
    [
        ("fp8-blocks", "weight_scale_inv", None, "no tensor"),
        ("fp8-blocks", "weight_scale_inv", lambda dtype, scales: (dtype, scales * np.nan), "not a finite number"),
        ("fp8-blocks", "weight", lambda _, codes: ("F8_E5M2", codes), "F8_E5M2"),
        ("fp8-blocks", "weight", lambda _, codes: ("I8", codes), "I8"),
        ("fp8-tensor", "weight", lambda dtype, codes: (dtype, codes.T), "shape"),
        ("awq", "qzeros", None, "no tensor"),
        ("awq", "scales", lambda dtype, scales: (dtype, scales[:, 1:]), "shape"),
        ("gptq-act-order", "g_idx", None, "no tensor"),
        ("gptq-act-order", "g_idx", lambda dtype, groups: (dtype, groups - 1), "names group -1"),
        ("gptq-act-order", "g_idx", lambda dtype, groups: (dtype, groups // 2), "puts over 32 columns"),
        ("compressed-int4-zeros", "weight_zero_point", lambda _, zeros: ("F32", zeros), "expected I32"),
        ("compressed-nvfp4", "weight_global_scale", lambda dtype, scale: (dtype, scale * 0), "is 0"),
        ("modelopt-nvfp4", "weight_scale_2", None, "no tensor"),
        ("mxfp4", "weight_scales", lambda dtype, scales: (dtype, scales | 255), "not a finite number"),
    ],
)
def test_damaged_tensors_are_refused_by_name(make, name, suffix, damage, words):
    model = make(name)
    tensor = model.tensors.pop(DOWN + suffix)
    if damage:
        model.tensors[DOWN + suffix] = damage(*tensor)
    message = model.refusal()
    assert words in message and DOWN + suffix.removesuffix("_inv") in message


def test_a_tensor_that_would_change_the_weights_is_refused(make):
    model = make("modelopt-fp8")
    model.tensors[DOWN + "pre_quant_scale"] = ("F32", np.ones(192, np.float32))
    assert DOWN + "pre_quant_scale" in model.refusal()


@pytest.mark.parametrize("name", ["fp8-tensor", "awq", "modelopt-nvfp4"])
def test_quantised_tensors_need_their_settings(make, name):
    model = make(name)
    update_json(model.folder / "config.json", quantization_config=None)
    assert "model.layers.0.self_attn.q_proj" in model.refusal()


def test_joined_matrices_need_one_act_order(make):
    model = make("gptq-act-order")
    name = "model.layers.0.mlp.up_proj.g_idx"
    model.tensors[name] = ("I32", model.tensors[name][1][::-1])
    assert "different act-orders" in model.refusal()


def test_a_nan_code_is_not_hidden(make):
    model = make("fp8-tensor")
    model.tensors[DOWN + "weight"][1][3, 5] = 0x7F
    assert "not finite" in model.refusal()


def test_a_quantised_folder_is_not_quantised_again(make):
    assert "is int4" in make("awq").refusal("--quantize", "fp8", code=2)


def test_a_quantised_vision_tower_gives_what_its_values_give(rote, tmp_path):
    source = DATA / "models/tiny-gemma3"
    values = write_folder(source, "fp8-tensor", tmp_path / "fp8")
    assert any("vision_tower" in name for name in values)

    def logits(folder, *flags):
        flags += ("--image", write_pattern(tmp_path, 90, 40), "--logits", tmp_path / "logits.npy")
        rote("score", "-m", folder, *flags, "-", input="A <start_of_image> at the tide")
        return np.load(tmp_path / "logits.npy")

    widened = shutil.copytree(source, tmp_path / "widened")
    weights = {name: np.float32(tensor) for name, tensor in (read_weights(source) | values).items()}
    safetensors.numpy.save_file(weights, widened / "model.safetensors")
    reference = Reference.from_logits(logits(widened))
    # Only a GPU rounds activations to FP8.
    rounding = reference.mean_bucket_kl(logits(widened, "--quantize", "fp8"))
    assert reference.mean_bucket_kl(logits(tmp_path / "fp8")) < (
        MAX_QUANTISED_KL if rote.device == "cpu" else 3 * rounding
    )
