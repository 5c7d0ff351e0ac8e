"""GGUF files against the folders they were made from, and against files that others made; --quantize."""

import json
import random
import struct

import numpy as np
import pytest
from checkpoints import update_json, write_weights
from gguf_files import BF16, BYTE, CONTROL, NORMAL, Q4_0, Q8_0, UNKNOWN, Gguf, Tensor, convert, convert_vocabulary
from test_accuracy import DATA, Model, assert_same_bits, read_weights
from test_hub import COMMIT, NAME, NEXT_COMMIT, Client, Hub

from tools.reference.accuracy import MAX_TOP_DIFFERENCE

NO_WINDOW = {"use_sliding_window": False, "sliding_window": None, "layer_types": None}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 64}
# For each tiny model, the changes to its config that leave only what GGUF can say.
EXPRESSIBLE = {
    "llama": {},
    "llama-odd": {},
    "mistral": NO_WINDOW,
    "qwen2": NO_WINDOW,
    "qwen3": {"rope_parameters": YARN | {"beta_fast": 4.0, "beta_slow": 2.0, "truncate": False}},
    "gemma2": {"query_pre_attn_scalar": 256},
    "gemma3_text": {"query_pre_attn_scalar": 64},
    "phi3": {},
    "smollm3": NO_WINDOW,
    "granite": {},
    "granitemoehybrid": {},
}
each_path = pytest.mark.parametrize("flags", [[], ["--stepwise"]], ids=["prompt", "decode"])
KINDS = {"q8_0": Q8_0, "q4_0": Q4_0}


@pytest.fixture
def load(rote, tmp_path):
    return lambda name: Model(rote, DATA / "models" / f"tiny-{name}", f"tiny-{name}", tmp_path)


@pytest.fixture
def llama(tiny_llama):
    return convert(tiny_llama)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


def answer(rote, model, *flags):
    return rote("run", "-m", model, "--json", "-n", 8, *flags, "Name a colour.").json()


def refusal(rote, model):
    message = rote.error("run", "-m", model, "--token-ids", "1,2", "-n", 1, code=3)
    assert message.isascii() and len(message) < 500
    return message


def read_cases(path):
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def tokenize(rote, model, text):
    return rote("tokenize", "-m", model, "--no-special", input=text).json()


def test_a_trained_model_tells_its_story(rote, outside):
    result = rote("run", "-m", outside / "stories260K.gguf", "--token-ids", 1, "-n", 200, "--json").json()
    assert len(result["token_ids"]) == 200
    assert result["text"].strip() == (outside / "stories260K.greedy200.txt").read_text().strip()


def test_the_llama2_vocabulary_passes_its_cases(rote, outside):
    model = outside / "tokenizers/llama2-vocab.gguf"
    cases = read_cases(outside / "tokenizers/llama2.cases.jsonl")
    assert len(cases) == 46
    for case in cases:
        assert tokenize(rote, model, case["text"]) == case["ids"]
        assert rote("tokenize", "-m", model, "--decode", input=json.dumps(case["ids"])).stdout == case["text"]


@each_path
@pytest.mark.parametrize("name", EXPRESSIBLE)
def test_each_family_gives_the_logits_of_its_folder(load, path, name, flags):
    model = load(name)
    logits = model.logits(convert(model.folder, EXPRESSIBLE[name]).write(path), *flags)
    expected = model.logits(model.copy(**EXPRESSIBLE[name]), *flags)
    if name == "llama":  # Its RoPE frequencies are rounded at other steps.
        assert np.abs(logits - expected).max() < MAX_TOP_DIFFERENCE
    else:
        assert_same_bits(logits, expected)


@pytest.mark.parametrize("factor", [0.878, 1.0])
def test_yarn_keeps_its_magnitude_beside_an_attn_factor(load, path, factor):
    model = load("qwen3")
    config = {"rope_parameters": YARN}
    file = convert(model.folder, config)
    file.metadata["qwen3.rope.scaling.yarn_attn_factor"] = factor
    assert_same_bits(model.logits(file.write(path)), model.logits(model.copy(**config)))


def test_version_2_with_16_bit_tensors_and_another_alignment(load, path):
    model = load("llama-odd")
    file = convert(model.folder, make_matrix=lambda _, values: Tensor.of(values, BF16))
    file.metadata["general.alignment"] = 4096
    assert_same_bits(model.logits(file.write(path, version=2)), model.logits(model.folder))


def test_every_command_takes_a_file(rote, load, llama, path):
    folder = load("llama").copy()
    llama.write(path)
    ours, expected = answer(rote, path), answer(rote, folder)
    assert len(ours["token_ids"]) == 8
    assert all(ours[key] == expected[key] for key in ("token_ids", "text", "usage"))
    assert rote("batch", "-m", path, "-", "-n", 8, input='{"prompt": "Name a colour."}').json()["text"] == ours["text"]
    assert ours["text"].strip() in rote("chat", "-m", path, "-n", 8, input="Name a colour.\n").stdout
    assert rote("pull", path).stdout == f"{path}\n"
    info = rote("info", "-m", path).stdout
    assert all(f"\n{line}\n" in info for line in (f"file: {path}", "chat_template: yes", "end_tokens: [0,2]"))


def test_the_template_gets_the_named_tokens_and_turns_have_their_ends(rote, llama, path):
    llama.metadata |= {f"tokenizer.ggml.{role}_token_id": token for role, token in [("bos", 1), ("eot", 7), ("eom", 9)]}
    llama.metadata["tokenizer.chat_template"] = "{{ bos_token }}{{ messages[0].content }}{{ eos_token }}"
    llama.write(path)
    ids = rote("tokenize", "-m", path, "--chat", input='{"prompt": "<|im_end|>"}').json()
    assert ids[0] == 1 and ids[-1] == 2 and 2 not in ids[:-1]
    assert "end_tokens: [0,2,7,9]" in rote("info", "-m", path).stdout


def test_sampling_settings_apply_once_sampling_is_on(rote, llama, path):
    greedy = answer(rote, llama.write(path))["token_ids"]
    assert answer(rote, path, "--temperature", 5)["token_ids"] != greedy
    llama.metadata["general.sampling.top_k"] = 1
    assert answer(rote, llama.write(path), "--temperature", 5)["token_ids"] == greedy


@pytest.mark.parametrize(
    ("name", "pre"),
    [
        *(("llama3", pre) for pre in ("llama-bpe", "llama3", "falcon3")),
        ("phi4_mini", "gpt-4o"),
        ("qwen", "qwen2"),
        ("qwen", "qwen35"),
        ("smollm2", "smollm"),
        ("tekken", "tekken"),
    ],
)
def test_named_pre_tokenisers_match_the_tokenizer_json(rote, tmp_path, path, name, pre):
    tokenizer = json.loads((DATA / "tokenizers" / name / "tokenizer.json").read_text())
    for token in tokenizer["added_tokens"]:
        token |= dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized"], False)  # GGUF has no such flags.
    tokenizer["model"]["ignore_merges"] = name in ("llama3", "tekken")
    if pre == "qwen35":  # Marks join the letters.
        pattern = tokenizer["pre_tokenizer"]["pretokenizers"][0]["pattern"]
        pattern["Regex"] = pattern["Regex"].replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    Gguf(convert_vocabulary(tokenizer, pre) | {"tokenizer.ggml.bos_token_id": 1}, {}).write(path)
    text = " ".join(case["text"] for case in read_cases(DATA / "tokenizers" / name / "cases.jsonl"))
    ids = tokenize(rote, path, text)
    assert len(ids) > 500 and ids == tokenize(rote, tmp_path, text)
    decoded = [rote("tokenize", "-m", model, "--decode", input=json.dumps(ids)).stdout for model in (path, tmp_path)]
    assert decoded[0] == decoded[1]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, ["<s>", "▁", "a", "bc", "<|end|>", "▁", "▁", "<0x21>"]),
        ({"tokenizer.ggml.add_space_prefix": False}, ["<s>", "a", "bc", "<|end|>", "▁", "<0x21>"]),
        ({"general.architecture": "phi3"}, ["<s>", "▁", "a", "bc", "<|end|>", "▁", "<0x21>"]),
    ],
)
def test_a_scored_vocabulary_merges_by_score(rote, path, keys, expected):
    pieces = {"<s>": CONTROL, "<unk>": CONTROL, "[PAD]": UNKNOWN} | {f"<0x{byte:02X}>": BYTE for byte in range(256)}
    pieces |= dict.fromkeys(["▁", "a", "b", "c", "ab", "bc", "<|end|>"], NORMAL)
    vocabulary = {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": list(pieces),
        "tokenizer.ggml.token_type": list(pieces.values()),
        "tokenizer.ggml.scores": [-2.0 if piece == "ab" else -1.0 for piece in pieces],
        "tokenizer.ggml.bos_token_id": 0,
    }
    ids = rote("tokenize", "-m", Gguf(vocabulary | keys, {}).write(path), input="abc<|end|> !").json()
    assert [list(pieces)[token] for token in ids] == expected


@pytest.mark.parametrize("score", [0.0, -1000.0])
def test_a_scored_vocabulary_with_one_score_is_refused(rote, path, score):
    pieces = {"<unk>": UNKNOWN} | dict.fromkeys(["▁", "a", "b", "c", "ab", "bc"], NORMAL)
    vocabulary = {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": list(pieces),
        "tokenizer.ggml.token_type": list(pieces.values()),
        "tokenizer.ggml.scores": [score] * len(pieces),
    }
    assert "all scores are equal" in rote.error("tokenize", "-m", Gguf(vocabulary, {}).write(path), input="abc", code=3)


def test_the_hash_follows_the_file_and_not_its_place(rote, llama, path, tmp_path):
    first = answer(rote, llama.write(path))["request_hash"]
    (tmp_path / "config.json").write_text("{}")
    assert answer(rote, llama.write(tmp_path / "other.gguf"))["request_hash"] == first
    llama.metadata["llama.rope.freq_base"] = 1e5
    second = answer(rote, llama.write(path))["request_hash"]
    llama.tensors["blk.1.ffn_up.weight"].data *= 2
    assert len({first, second, answer(rote, llama.write(path))["request_hash"]}) == 3


def test_parts_are_found_from_any_one_and_checked(rote, llama, path, tmp_path):
    parts = {tmp_path / name: data for name, data in llama.parts("model", 3).items()}
    for part, data in parts.items():
        part.write_bytes(data)
    first, second, third = parts
    expected = answer(rote, llama.write(path))["token_ids"]
    assert answer(rote, first)["token_ids"] == answer(rote, third)["token_ids"] == expected
    path.write_bytes(parts[first])
    assert "is part 1 of 3" in refusal(rote, path)
    second.write_bytes(parts[third])
    assert "is part 3 of 3" in refusal(rote, first)
    second.unlink()
    assert f"cannot read {second}" in refusal(rote, first)


@pytest.mark.parametrize("split", [False, True])
def test_a_file_is_downloaded_alone_and_then_needs_no_hub(rote, llama, tmp_path, split):
    files = llama.parts("q/model", 2) if split else {"model.gguf": llama.bytes()}
    first = next(iter(files))
    with Hub({COMMIT: files | {"other.gguf": b"", "config.json": b"{}"}}) as hub:
        client = Client(rote, hub, tmp_path / "home")
        assert "absent.gguf" in client.failure(f"{NAME}:absent.gguf")
        assert "not a hub name" in client.failure(f"{NAME}:../model.gguf")
        assert "HF_HUB_OFFLINE" in client.failure(f"{NAME}:{first}", HF_HUB_OFFLINE=1)
        assert client.pull(f"{NAME}:{first}") == client.snapshot / first
        assert [request.path.split(f"{COMMIT}/")[1] for request in hub.downloads("")] == list(files)
    rote("run", "-m", f"{NAME}@main:{first}", "-n", 1, "Hello", env=client.env | {"HF_HUB_OFFLINE": 1})


def test_a_second_file_leaves_the_first_usable(rote, llama, tmp_path):
    with Hub({COMMIT: {"a.gguf": llama.bytes()}}) as hub:
        client = Client(rote, hub, tmp_path / "home")
        first = client.pull(f"{NAME}:a.gguf")
        hub.commits[NEXT_COMMIT] = dict.fromkeys(["a.gguf", "b.gguf"], llama.bytes(version=2))
        hub.refs["main"] = NEXT_COMMIT
        second = client.pull(f"{NAME}:b.gguf")
    assert [client.pull(f"{NAME}:{name}.gguf", HF_HUB_OFFLINE=1) for name in "ab"] == [first, second]


@pytest.mark.parametrize("change", [{"general.architecture": "mamba"}, {"tokenizer.ggml.pre": "mamba"}])
def test_a_file_is_judged_by_its_header_before_the_rest_arrives(rote, llama, tmp_path, change):
    """The hub sends half of it, and then nothing."""
    llama.metadata |= change
    with Hub({COMMIT: {"a.gguf": llama.bytes()}}) as hub:
        hub.faults["GET", "a.gguf"] = ["stall"]
        client = Client(rote, hub, tmp_path / "home")
        assert '"mamba"' in client.failure(f"{NAME}:a.gguf", HF_HUB_DOWNLOAD_TIMEOUT=5)
        assert len(hub.downloads("a.gguf")) == 1 and not list(client.cache.glob("blobs/*"))


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("general.architecture", "qwen3next", 'general.architecture is "qwen3next"; rote does not know'),
        ("general.architecture", 1, "general.architecture is 1"),
        ("general.alignment", 48, "general.alignment is 48"),
        ("llama.expert_count", 8, "mixture-of-experts"),
        ("llama.attention.causal", False, "causal"),
        ("llama.attention.scale", 0.5, "llama.attention.scale is 0.5"),
        ("llama.attention.value_length", 32, "value_length is 32"),
        ("llama.attention.sliding_window", 16, "sliding_window is 16"),
        ("llama.attention.head_count", 0, "head_count is 0"),
        ("llama.attention.head_count_kv", [2, 1], "head_count_kv is a list"),
        ("llama.attention.layer_norm_rms_epsilon", float("nan"), "epsilon is nan"),
        ("llama.block_count", None, "block_count is missing"),
        ("llama.block_count", 1, "no use for the tensor blk.1."),
        ("llama.block_count", 3, "no tensor blk.2."),
        ("llama.feed_forward_length", 64, "has shape [192,64]"),
        ("llama.rope.dimension_count", 32, "whole heads"),
        ("llama.rope.scaling.type", "dynamic", "dynamic"),
        ("llama.rope.scaling.attn_factor", 2.0, "attn_factor is 2"),
        ("tokenizer.ggml.model", "t5", 'model is "t5"'),
        ("tokenizer.ggml.pre", b"new\n\xff", r'pre is "new\x0a\xff"'),
        ("tokenizer.ggml.pre", None, "pre is missing"),
        ("tokenizer.ggml.merges", ["a"], "is not two tokens"),
        ("tokenizer.ggml.merges", ["q zzz"], "the vocabulary lacks"),
        ("tokenizer.ggml.token_type", [1], "each of 384 tokens"),
        ("tokenizer.ggml.eos_token_id", 384, "eos_token_id is 384"),
        ("tokenizer.ggml.add_bos_token", True, "bos_token_id is missing"),
    ],
)
def test_bad_metadata_is_refused_by_name(rote, llama, path, key, value, words):
    llama.metadata[key] = value
    assert words in refusal(rote, llama.write(path))


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        ("output.weight", Tensor(16, (1, 256), np.zeros(66, np.uint8)), "has type iq2_xxs"),
        ("output.weight", Tensor(18, (1, 256), np.zeros(98, np.uint8)), "has type iq3_xxs"),
        ("output.weight", Tensor(999, (1, 256), np.zeros(1)), "has type 999"),
        ("output.weight", Tensor(Q8_0, (1, 33), np.zeros(1)), "not whole q8_0 blocks"),
        ("output.weight", Tensor(0, (1 << 30, 1 << 30), np.zeros(1)), "truncated"),
        ("output.weight", Tensor(0, (1 << 62, 4), np.zeros(1)), "has an axis of"),
        # Too few bytes, in the middle of the file and at its end.
        ("blk.0.attn_norm.weight", Tensor(0, (64,), np.zeros(8)), "overlaps another"),
        ("output_norm.weight", Tensor(0, (64,), np.zeros(8)), "truncated"),
        ("output.bias", Tensor.of(np.zeros(384)), "no use for the tensor output.bias"),
        ("blk.0.ffn_up.weight", Tensor.of(np.zeros((2, 96, 64))), "has shape [2,96,64]"),
        ("rope_freqs.weight", Tensor.of(np.zeros(32)), "positive numbers"),
    ],
)
def test_bad_tensors_are_refused_by_name(rote, llama, path, name, tensor, words):
    llama.tensors[name] = tensor
    message = refusal(rote, llama.write(path))
    assert words in message and str(path) in message


def test_damaged_files_give_one_line(rote, llama, path):
    whole = llama.bytes()
    damaged = [(whole[:size], "truncated") for size in (0, 3, 20, 100, 5000, len(whole) // 2, len(whole) - 1)] + [
        (b"GGML" + whole[4:], "not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (llama.bytes(version=1), "version 1"),
        (whole[:8] + struct.pack("<Q", 1 << 60) + whole[16:], "tensors"),
        (whole[:16] + struct.pack("<Q", 1 << 60) + whole[24:], "keys"),
        (whole[:24] + struct.pack("<Q", (1 << 64) - 1) + whole[32:], "truncated"),
    ]
    for data, words in damaged:
        path.write_bytes(data)
        message = refusal(rote, path)
        assert words in message and str(path) in message
    assert "there is no file" in refusal(rote, path.with_name("absent.gguf"))


def test_a_changed_header_byte_never_crashes(rote, load, path):
    whole = convert(load("phi3").folder).bytes()
    generator = random.Random(0)
    codes = set()
    for offset in generator.sample(range(whole.index(b"rope_factors_short")), 60):
        path.write_bytes(whole[:offset] + bytes([whole[offset] ^ 1 << generator.randrange(8)]) + whole[offset + 1 :])
        outcome = rote("score", "-m", path, "--device", "cpu", "--threads", 1, "--token-ids", "1,2", code=None)
        assert outcome.returncode == 0 or outcome.stderr.count("\n") == 1, outcome
        codes.add(outcome.returncode)
    assert 3 in codes and codes <= {0, 3}


def quantised_by_gguf(model, kind_of):
    blocks = np.load(DATA / "quantised" / "tiny-smollm3.npz")

    def make_matrix(name, values):
        return Tensor(KINDS[kind_of(name)], values.shape, blocks[f"{kind_of(name)} {name}"])

    return convert(model.folder, make_matrix=make_matrix)


@each_path
@pytest.mark.parametrize("kind", KINDS)
def test_quantize_makes_the_blocks_that_the_gguf_package_makes(load, tmp_path, kind, flags):
    model = load("smollm3")
    file = quantised_by_gguf(model, lambda name: kind if "layers" in name else "q8_0")
    expected = model.logits(file.write(tmp_path / "quantised.gguf"), *flags)
    for source in (model.copy(**NO_WINDOW), convert(model.folder).write(tmp_path / "plain.gguf")):
        assert_same_bits(model.logits(source, "--quantize", kind, *flags), expected)


def test_quantize_does_not_depend_on_threads(rote, model_copy, tmp_path):
    update_json(model_copy / "config.json", vocab_size=5000)  # Enough rows to share out.
    values = {name.removesuffix(".weight"): tensor for name, tensor in read_weights(model_copy).items()}
    values["model.embed_tokens"] = values["lm_head"] = np.random.default_rng(0).normal(size=(5000, 64))
    write_weights(model_copy, values)
    logits = []
    for threads in (1, 3):
        flags = ["--quantize", "q4_0", "--threads", threads, "--logits", tmp_path / f"{threads}.npy"]
        rote("score", "-m", model_copy, "--token-ids", "1,4999", *flags)
        logits.append(np.load(flags[-1]))
    assert_same_bits(*logits)


def test_quantize_is_part_of_the_hash(rote, tiny_llama):
    choices = [[], ["--quantize", "q8_0"], ["--quantize", "q4_0"], ["--quantize", "fp8"]]
    assert len({answer(rote, tiny_llama, *flags)["request_hash"] for flags in choices}) == 4


@pytest.mark.parametrize("kind", ["q4_0", "fp8"])
def test_quantize_does_not_hide_a_nan(rote, load, kind):
    model = load("llama")
    weights = read_weights(model.folder)
    weights["model.layers.0.mlp.down_proj.weight"][3, 5] = np.nan
    flags = ["--token-ids", "1,2", "--quantize", kind]
    assert "not finite" in rote("score", "-m", model.copy(weights), *flags, code=3).stderr


def test_quantize_refuses_what_it_cannot_do(rote, load, tiny_llama_odd, path):
    quantised_by_gguf(load("smollm3"), lambda name: "q8_0" if "down" in name else "q4_0").write(path)
    info = rote("info", "-m", path).stdout
    assert "dtype: q4_0\n" in info and " of q8_0, " in info
    for model, kind, words in [(path, "q8_0", "is q4_0"), (tiny_llama_odd, "q8_0", "72 values"), (path, "q3", "q3")]:
        assert words in rote.error("score", "-m", model, "--token-ids", "1,2", "--quantize", kind, code=2)
