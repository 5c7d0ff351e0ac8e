"""rote against transformers. tools/reference/expected_logits.py makes the expected values."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from tools.reference.accuracy import MAX_KL_RATIO, MAX_TOP_DIFFERENCE, Reference

DATA = Path(__file__).resolve().parents[1] / "data"
EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"
ABSENT = object()

both_paths = pytest.mark.parametrize("path", [[], ["--stepwise"]], ids=["prompt", "decode"])


def read_weights(folder):
    """A bf16 checkpoint as float32, which numpy can hold. Sorted, as the library's order differs from run to run."""
    weights = {}
    for name, tensor in sorted(safetensors.deserialize((folder / "model.safetensors").read_bytes())):
        assert tensor["dtype"] == "BF16"
        bits = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16
        weights[name] = bits.view(np.float32).reshape(tensor["shape"])
    return weights


class Model:
    """A bf16 model, and what transformers computes for it."""

    def __init__(self, rote, folder, name, scratch):
        self.rote = rote
        self.folder = folder
        self.scratch = scratch
        self.config = json.loads((folder / "config.json").read_text())
        self.expected = json.loads((DATA / "expected" / f"{name}.json").read_text())
        self.reference = Reference(np.array(self.expected["top_ids"]), np.array(self.expected["logprobs"]))

    def copy(self, weights=None, dtype=np.float32, shards=1, **config):
        """A new folder with the given weights and config keys in place of the model's own."""
        folder = self.scratch / f"copy{len(list(self.scratch.iterdir()))}"
        folder.mkdir()
        for path in self.folder.glob("*.json"):
            shutil.copyfile(path, folder / path.name)
        config = {key: value for key, value in (self.config | config).items() if value is not ABSENT}
        (folder / "config.json").write_text(json.dumps(config))
        weights = weights or read_weights(self.folder)
        files = [f"part{i}.safetensors" for i in range(shards)] if shards > 1 else ["model.safetensors"]
        weight_map = {name: files[i % shards] for i, name in enumerate(weights)}
        for file in files:
            part = {name: tensor.astype(dtype) for name, tensor in weights.items() if weight_map[name] == file}
            safetensors.numpy.save_file(part, folder / file)
        if shards > 1:
            (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
        return folder

    def logits(self, folder, *flags):
        path = self.scratch / "logits.npy"
        token_ids = self.expected["token_ids"]
        self.rote("score", "-m", folder, "--token-ids", ",".join(map(str, token_ids)), "--logits", path, *flags)
        logits = np.load(path)
        path.unlink()
        assert logits.dtype == np.float32 and logits.shape == (len(token_ids), self.config["vocab_size"])
        return logits

    def error(self, logits, is_16_bit):
        """As a share of the tolerance that applies on this device."""
        if is_16_bit and self.rote.device != "cpu":
            return self.reference.mean_bucket_kl(logits) / (MAX_KL_RATIO * self.expected["bf16_bucket_kl"])
        return self.reference.worst_top_difference(logits) / MAX_TOP_DIFFERENCE

    def refusal(self, folder):
        return self.rote.error("score", "-m", folder, "--token-ids", "1,2", code=3)

    def check_greedy_answers(self):
        # A GPU rounds a 16-bit model's activations, which may rightly turn a near tie.
        folder = self.folder if self.rote.device == "cpu" else self.copy()
        assert len(self.expected["answers"]) == 5
        for answer in self.expected["answers"]:
            result = self.rote("run", "-m", folder, "--json", "-n", answer["max_tokens"], answer["prompt"]).json()
            assert result["usage"]["prompt_tokens"] == answer["prompt_tokens"]
            for key in ("token_ids", "text", "finish_reason"):
                assert result[key] == answer[key]


def assert_same_bits(logits, expected):
    assert np.isfinite(logits).all()
    np.testing.assert_array_equal(logits.view(np.uint32), expected.view(np.uint32))


@pytest.fixture
def tiny(rote, tiny_llama, tmp_path):
    return Model(rote, tiny_llama, tiny_llama.name, tmp_path)


@pytest.fixture(params=["tiny-llama", "tiny-llama-odd"])
def each_tiny(request, rote, tmp_path):
    return Model(rote, DATA / "models" / request.param, request.param, tmp_path)


@pytest.fixture
def smollm2(rote, default_model, tmp_path):
    return Model(rote, default_model, "smollm2-135m-instruct", tmp_path)


@both_paths
@pytest.mark.parametrize("attention", ["auto", "general"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_logits_match_transformers(each_tiny, dtype, attention, path):
    folder = each_tiny.folder if dtype == "bfloat16" else each_tiny.copy(dtype=dtype)
    assert each_tiny.error(each_tiny.logits(folder, "--attention", attention, *path), dtype != "float32") < 1


@both_paths
def test_default_model_matches_transformers(smollm2, path):
    assert smollm2.error(smollm2.logits(smollm2.folder, *path), is_16_bit=True) < 1


def test_default_model_tokenises_the_text_as_the_reference_does(rote, smollm2):
    token_ids = rote("tokenize", "-m", smollm2.folder, input=smollm2.expected["text"]).json()
    assert token_ids == smollm2.expected["token_ids"]


def test_greedy_answers_match_transformers(tiny):
    tiny.check_greedy_answers()


def test_default_model_answers_as_transformers_does(smollm2):
    smollm2.check_greedy_answers()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("mistake", ["rope pairing", "rope scaling", "norm weight"])
def test_a_planted_mistake_fails(each_tiny, mistake, dtype):
    weights, config = read_weights(each_tiny.folder), {}
    if mistake == "rope pairing":
        for name, tensor in weights.items():
            if "q_proj" in name or "k_proj" in name:
                pairs = tensor.reshape(-1, each_tiny.config["head_dim"] // 2, 2, *tensor.shape[1:])
                weights[name] = pairs.swapaxes(1, 2).reshape(tensor.shape)
    elif mistake == "rope scaling":
        config = {"rope_parameters": {"rope_theta": each_tiny.config["rope_parameters"]["rope_theta"]}}
    else:
        weights["model.layers.1.post_attention_layernorm.weight"][:] = 1
    assert each_tiny.error(each_tiny.logits(each_tiny.copy(weights, dtype, **config)), dtype != "float32") > 1


@pytest.mark.parametrize("is_16_bit", [False, True])
def test_one_nan_fails(tiny, is_16_bit):
    logits = tiny.logits(tiny.copy())
    logits[500, 0] = np.nan
    assert np.isnan(tiny.error(logits, is_16_bit))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_logits_do_not_depend_on_chunks_or_threads(each_tiny, dtype):
    folder = each_tiny.folder if dtype == "bfloat16" else each_tiny.copy()
    expected = each_tiny.logits(folder)
    for chunk in (1, 17, 512):
        for threads in (1, 2) if each_tiny.rote.device == "cpu" else (1,):
            assert_same_bits(each_tiny.logits(folder, "--prefill-chunk", chunk, "--threads", threads), expected)


def test_shards_give_the_same_logits(each_tiny):
    assert_same_bits(each_tiny.logits(each_tiny.copy(shards=3)), each_tiny.logits(each_tiny.copy()))


def test_both_spellings_of_the_rope_config_give_the_same_logits(tiny):
    scaling = dict(tiny.config["rope_parameters"])
    old = tiny.copy(rope_parameters=ABSENT, rope_theta=scaling.pop("rope_theta"), rope_scaling=scaling)
    assert_same_bits(tiny.logits(old), tiny.logits(tiny.copy()))
    assert "spiral" in tiny.refusal(tiny.copy(rope_parameters={"rope_type": "spiral"}))


def test_tensor_types_come_from_the_weights_not_the_config(tiny):
    expected = tiny.logits(tiny.copy())
    for keys in ({}, {"dtype": "float16"}, {"torch_dtype": "bfloat16"}):
        folder = tiny.copy()
        config = {key: value for key, value in tiny.config.items() if key != "dtype"}
        (folder / "config.json").write_text(json.dumps(config | keys))
        assert_same_bits(tiny.logits(folder), expected)


def test_head_dim_is_not_hidden_over_heads(each_tiny):
    config = each_tiny.config
    assert config["head_dim"] != config["hidden_size"] // config["num_attention_heads"]
    assert "q_proj" in each_tiny.refusal(each_tiny.copy(head_dim=ABSENT))


def test_a_tied_table_may_be_stored_under_either_name_or_both(tiny):
    weights = read_weights(tiny.folder)
    table = weights.pop(EMBEDDING)
    expected = tiny.logits(tiny.copy())
    assert_same_bits(tiny.logits(tiny.copy(weights | {HEAD: table})), expected)
    assert_same_bits(tiny.logits(tiny.copy(weights | {HEAD: table, EMBEDDING: table})), expected)
    # Two tables that differ stay untied.
    assert_same_bits(tiny.logits(tiny.copy(weights | {HEAD: 2 * table, EMBEDDING: table})), 2 * expected)
    assert HEAD in tiny.refusal(tiny.copy(tie_word_embeddings=False))
