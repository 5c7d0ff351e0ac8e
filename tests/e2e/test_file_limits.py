"""Model files and images just past each limit, and things that are not files in their place."""

import json
import os
import struct
import zlib

import numpy as np
import pytest
from checkpoints import update_json, write_weights
from gguf_files import Gguf, Tensor, convert, encode
from test_vision import DATA, copy_model

from tools.reference.pictures import write_png

MIB = 1 << 20
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
# The most that each key of a config may be.
SIZES = {
    "vocab_size": 1 << 22,
    "hidden_size": 1 << 16,
    "intermediate_size": 1 << 18,
    "num_hidden_layers": 1024,
    "num_attention_heads": 512,
    "num_key_value_heads": 512,
    "head_dim": 1024,
    "max_position_embeddings": 1 << 24,
}
VISION_SIZES = {
    "hidden_size": 1 << 14,
    "intermediate_size": 1 << 16,
    "num_hidden_layers": 1024,
    "num_attention_heads": 512,
    "image_size": 4096,
}
GGUF_STRING, GGUF_LIST, GGUF_BYTE = 8, 9, 0


@pytest.fixture
def refusal(rote):
    """Of a model, by a message that names the model."""

    def refuse(model):
        message = rote.refusal("run", "-m", model, "--token-ids", "1,2", "-n", 1, code=3)
        assert str(model) in message and len(message) < 600, message
        return message

    return refuse


def write_sparse(path, start, size):
    path.write_bytes(start)
    os.truncate(path, size)
    return path


def write_header(path, text):
    path.write_bytes(struct.pack("<Q", len(text)) + text.encode())


def write_index(folder, shards):
    (folder / WEIGHTS).unlink()
    (folder / INDEX).write_text(json.dumps({"weight_map": {shard: shard for shard in shards}}))


def update_nested(path, key, changes):
    update_json(path, **{key: json.loads(path.read_text())[key] | changes})


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("config.json", 4),
        ("generation_config.json", 4),
        ("preprocessor_config.json", 4),
        ("processor_config.json", 4),
        (INDEX, 32),
        ("tokenizer.json", 256),
        ("tokenizer_config.json", 256),
    ],
)
def test_file_size(refusal, tmp_path, name, limit):
    folder = copy_model(tmp_path)
    if name == INDEX:
        (folder / WEIGHTS).unlink()
    write_sparse(folder / name, b"{}", limit * MIB + 1)
    assert f"{name}: it has {limit * MIB + 1} bytes; the limit is {limit}.0 MiB" in refusal(folder)


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("/dev/zero", path)])
@pytest.mark.parametrize(
    "name",
    ["config.json", "generation_config.json", "preprocessor_config.json", "processor_config.json", WEIGHTS, INDEX],
)
def test_a_pipe_folder_or_device_is_not_read(refusal, tmp_path, name, make):
    folder = copy_model(tmp_path)
    (folder / (WEIGHTS if name == INDEX else name)).unlink()
    make(folder / name)
    assert f"{name}: it is not a regular file" in refusal(folder)


def test_a_pipe_is_not_read_as_gguf(refusal, tmp_path):
    os.mkfifo(tmp_path / "model.gguf")
    assert "not a regular file" in refusal(tmp_path / "model.gguf")


def test_json_depth(refusal, model_copy):
    nested = '{"a":' + "[" * 128 + "]" * 128 + "}"
    write_header(model_copy / WEIGHTS, nested)
    assert "nested over 128" in refusal(model_copy)
    (model_copy / "config.json").write_text(nested)
    assert "config.json: JSON is nested over 128" in refusal(model_copy)


def test_json_items(refusal, model_copy):
    (model_copy / "tokenizer_config.json").write_text('{"a":[' + "0," * (2**22 - 2) + "0]}")
    assert "over 4194304 keys and values" in refusal(model_copy)


def test_files_may_have_many_keys(rote, model_copy):
    expected = rote("info", "-m", model_copy).stdout
    for name in ("config.json", "tokenizer_config.json"):
        update_json(model_copy / name, **{f"key{number}": 0 for number in range(100_000)})
    assert rote("info", "-m", model_copy).stdout == expected


@pytest.mark.parametrize(("key", "most"), SIZES.items())
def test_config_sizes(refusal, model_copy, key, most):
    update_json(model_copy / "config.json", **{key: most + 1})
    message = refusal(model_copy)
    assert f"{key} is {most + 1}; " in message and f" to {most}\n" in message


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model_type": "mistral", "sliding_window": 2**30 + 1}, "sliding_window is 1073741825"),
        ({"original_max_position_embeddings": 2**24 + 1}, "original_max_position_embeddings is 16777217"),
        ({"eos_token_id": 2**31}, "eos_token_id is 2147483648"),
    ],
)
def test_other_config_numbers(refusal, model_copy, config, words):
    update_json(model_copy / "config.json", **config)
    assert words in refusal(model_copy)


@pytest.mark.parametrize(
    "sizes", [{key: most} for key, most in SIZES.items()] + [dict.fromkeys(SIZES, 1)], ids=[*SIZES, "least"]
)
def test_a_model_at_a_limit_runs(rote, model_copy, sizes):
    small = dict.fromkeys(SIZES, 2) | {"max_position_embeddings": 8, "tie_word_embeddings": False}
    config = small | sizes
    config["num_attention_heads"] = max(config["num_attention_heads"], config["num_key_value_heads"])
    config |= {key: max(config[key], 2) for key in ("head_dim", "max_position_embeddings")}
    update_json(model_copy / "config.json", **config)
    write_weights(model_copy, {})
    result = rote("score", "-m", model_copy, "--device", "cpu", "--threads", 1, "--token-ids", "0,0").json()
    assert result["perplexity"] == pytest.approx(config["vocab_size"], rel=1e-4)  # All logits are zero.


def test_safetensors_header(refusal, model_copy):
    write_sparse(model_copy / WEIGHTS, struct.pack("<Q", 32 * MIB + 1), 33 * MIB)
    assert "header of 33554433 bytes; the limit is 32.0 MiB" in refusal(model_copy)


def test_safetensors_headers_count_together(refusal, model_copy):
    write_index(model_copy, ["a", "b"])
    for shard, size in {"a": 16 * MIB, "b": 16 * MIB + 1}.items():
        empty = {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}
        write_header(model_copy / shard, json.dumps({shard: empty}).ljust(size))
    assert "/b has a header of 16777217 bytes; the limit is 32.0 MiB" in refusal(model_copy)


def test_shards(refusal, model_copy):
    write_index(model_copy, map(str, range(1025)))
    assert "lists over 1024 shards" in refusal(model_copy)


def gguf_start(tensors=0, keys=0):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


def gguf_list(key, count):
    return encode(key)[1] + struct.pack("<IIQ", GGUF_LIST, GGUF_BYTE, count)


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (gguf_start(tensors=65537), "over 65536 tensors"),
        (gguf_start(keys=65537), "over 65536 keys"),
        (gguf_start(keys=1) + gguf_list("a", 2**24 + 1), "over 16777216 items in lists"),
        (gguf_start(keys=2) + gguf_list("a", 1) + b"\0" + gguf_list("b", 2**24), "over 16777216 items in lists"),
        (gguf_start(keys=1) + encode("a")[1] + struct.pack("<IQ", GGUF_STRING, 64 * MIB - 44), "over 67108864 bytes"),
        (gguf_start(keys=1) + encode("a" * 257)[1], "is no name"),
        (gguf_start(tensors=1) + encode("a")[1] + struct.pack("<I", 5), "has 5 axes"),
        (gguf_start(tensors=1) + encode("a")[1] + struct.pack("<IQ", 1, 2**31), "an axis of 2147483648"),
        (gguf_start(keys=1) + encode("general.alignment")[1] + struct.pack("<II", 4, 2**31), "alignment is 2147483648"),
    ],
    ids=["tensors", "keys", "list", "lists", "header", "name", "axes", "axis", "alignment"],
)
def test_gguf_header(refusal, tmp_path, start, words):
    assert words in refusal(write_sparse(tmp_path / "model.gguf", start, 65 * MIB))


def test_gguf_parts(rote, refusal, tmp_path):
    assert "1025 parts; the limit is 1024" in refusal(Gguf({}, {}).write(tmp_path / "a-00001-of-01025.gguf"))
    first = Gguf({"split.no": 0, "split.count": 2}, {}).write(tmp_path / "a-00001-of-00002.gguf")
    (tmp_path / "a-00002-of-00002.gguf").write_bytes(gguf_start(keys=65535))
    assert "over 65536 keys" in rote.refusal("info", "-m", first, code=3)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("block_count", 1025, "num_hidden_layers is 1025"),
        ("context_length", 2**24 + 1, "max_position_embeddings is 16777217"),
        ("rope.dimension_count", 1025, "dimension_count is 1025; a head may have 1024"),
        ("rope.scaling.type", "a" * 1025, "its length must be at most 1024"),
        ("rope.freq_base", [1] * 1025, "its length must be at most 1024"),
        ("rope.freq_base", ["a"], "wrong type"),
    ],
    ids=["layers", "context", "rotated", "word", "numbers", "words"],
)
def test_gguf_settings(refusal, tiny_llama, tmp_path, key, value, words):
    file = convert(tiny_llama)
    file.metadata[f"llama.{key}"] = value
    assert words in refusal(file.write(tmp_path / "model.gguf"))


def test_gguf_rope_factors_are_not_read_past_the_head_size(refusal, tmp_path):
    file, pairs = convert(DATA / "models/tiny-phi3"), 1 << 28
    file.metadata["phi3.rope.dimension_count"] = 2 * pairs
    del file.tensors["rope_factors_long.weight"]
    file.tensors["rope_factors_long.weight"] = Tensor(0, (pairs,), np.zeros(0))
    start = file.bytes()
    assert "a head may have 1024" in refusal(write_sparse(tmp_path / "model.gguf", start, len(start) + 4 * pairs))


@pytest.mark.parametrize(
    ("changes", "words"),
    [({key: most + 1}, f"{key} is {most + 1}") for key, most in VISION_SIZES.items()]
    + [({"hidden_size": 1026}, "even size up to 1024"), ({"image_size": 129, "patch_size": 1}, "patch_size is 1")],
)
def test_vision_sizes(refusal, tmp_path, changes, words):
    folder = copy_model(tmp_path)
    update_nested(folder / "config.json", "vision_config", changes)
    assert words in refusal(folder)


@pytest.mark.parametrize(
    ("model", "file", "changes", "words"),
    [
        ("idefics3", "config", {"scale_factor": 129}, "scale_factor is 129; expected"),
        ("idefics3", "preprocessor_config", {"size": {"longest_edge": 16385}}, "longest_edge is 16385"),
        ("gemma3", "config", {"mm_tokens_per_image": 16385}, "mm_tokens_per_image is 16385; expected"),
        (
            "gemma3",
            "config",
            {"mm_tokens_per_image": 1, "vision_config": {"hidden_size": 2064, "image_size": 64}},
            "at most 32768 values",
        ),
    ],
)
def test_connector_sizes(refusal, tmp_path, model, file, changes, words):
    folder = copy_model(tmp_path, DATA / f"models/tiny-{model}")
    update_json(folder / f"{file}.json", **changes)
    assert words in refusal(folder)


def tile_flags(scratch, side, width, height):
    """For a model that cuts images of any size into tiles of this side."""
    folder = copy_model(scratch)
    update_nested(folder / "config.json", "vision_config", {"image_size": side, "patch_size": side // 2})
    settings = {"do_resize": False, "max_image_size": {"longest_edge": side}}
    update_json(folder / "processor_config.json", image_seq_len=1, image_processor=settings)
    write_png(scratch / "a.png", np.zeros((height, width, 3), np.uint8))
    return ["tokenize", "--chat", "--text", "-m", folder, "--image", scratch / "a.png"]


@pytest.mark.parametrize(("side", "most"), [(8, 1024), (4096, 8)])
def test_tiles(rote, tmp_path, side, most):
    message = rote.refusal(*tile_flags(tmp_path, side, side * most + 1, 1), input='{"prompt": "?"}', code=2)
    assert f"{most + 1} tiles of {side}x{side} pixels from an image; the limit is {most}" in message


@pytest.mark.parametrize(("width", "height", "tiles"), [(8192, 1, 1024), (1, 392, 49)])  # 392 * (1 / 392) < 1
def test_a_thin_image_has_its_tiles(rote, tmp_path, width, height, tiles):
    assert rote(*tile_flags(tmp_path, 8, width, height), input='{"prompt": "?"}').stdout.count("<row_") == tiles


def png_start(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"


@pytest.mark.parametrize(
    ("start", "size", "words"),
    [
        (png_start(1, 1), 256 * MIB + 1, "the limit is 256.0 MiB"),
        (png_start(10_000, 10_001), 100, "100 megapixels"),
        (png_start(1_000_001, 1), 100, "1000000 pixels a side"),
        ((DATA / "images/bad_scans.jpg").read_bytes(), MIB, "over 100 progressive scans"),
    ],
    ids=["bytes", "pixels", "side", "scans"],
)
def test_images(rote, tmp_path, start, size, words):
    image = write_sparse(tmp_path / "image", start, size)
    assert words in rote.refusal("run", "-m", DATA / "models/tiny-idefics3", "--image", image, "Hi", code=2)
