"""Qwen's images. tools/reference/qwen_vision_models.py makes the tiny models and the expected values."""

import json
import shutil

import numpy as np
import pytest
from checkpoints import update_json
from conftest import MODELS
from jobs import lines, parse
from test_accuracy import DATA, assert_same_bits, read_weights
from test_vision import Case, copy_model, user

from tools.reference.accuracy import MAX_KL_RATIO, MAX_QUANTISED_KL, MAX_TOP_DIFFERENCE, Reference
from tools.reference.pictures import write_pattern, write_png

VL = MODELS / "tiny-qwen3_vl"
EXPECTED = json.loads((DATA / "expected/tiny-qwen3_vl.json").read_text())
IMAGE_TOKEN = 3
PUBLISHED_SIZE = {"shortest_edge": 1 << 16, "longest_edge": 1 << 24}

each_family = pytest.mark.parametrize("family", ["qwen3_vl", "qwen3_5", "qwen3_5_moe"])
each_case = pytest.mark.parametrize(
    ("family", "name"), [("qwen3_vl", "two"), ("qwen3_vl", "large"), ("qwen3_5", "two"), ("qwen3_5_moe", "two")]
)


@pytest.fixture
def load(rote, tmp_path):
    return lambda family, name="two", dtype="bfloat16": Case(rote, tmp_path, name, dtype, MODELS / f"tiny-{family}")


@pytest.fixture
def logits(rote, tmp_path):
    """Of a picture and a few words."""

    def score(model, picture, *flags):
        path = tmp_path / "logits.npy"
        rote(
            "score", "-m", model, "--image", picture, "--logits", path, *flags, "-", input="A <|image_pad|> at the tide"
        )
        return np.load(path)

    return score


@each_case
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_logits_match_transformers(load, family, name, dtype):
    case = load(family, name, dtype)
    for flags in ([], ["--stepwise"]):
        assert case.error(*flags) < 1, flags


@each_case
def test_prompt_and_greedy_answer_match_transformers(rote, load, family, name):
    case = load(family, name, "float32")
    prompt, ids = case.expected["prompt"], case.expected["token_ids"][: case.expected["prompt_tokens"]]
    assert rote("tokenize", "--chat", *case.flags, input=json.dumps({"prompt": prompt})).json() == ids
    answer = case.expected["answer"]
    assert rote("run", *case.flags, "--json", "--ignore-eos", "-n", len(answer), prompt).json()["token_ids"] == answer


def test_pixels_are_those_of_transformers(load, tmp_path):
    """Its resized pictures, which need no more resizing, give the same bits."""
    case = load("qwen3_vl")
    expected = case.logits()
    for index, (levels, height) in enumerate(zip(EXPECTED["tiles"], (48, 40), strict=True)):
        pixels = np.array(levels, np.uint8).reshape(height, -1, 3)
        case.flags[3 + 2 * index] = write_png(tmp_path / f"resized{index}.png", pixels)
    assert_same_bits(case.logits(), expected)


@pytest.mark.parametrize(("width", "height", "fit_width", "fit_height"), EXPECTED["fits"])
def test_pictures_get_transformers_sizes(rote, tmp_path, width, height, fit_width, fit_height):
    folder = copy_model(tmp_path, VL)
    update_json(folder / "config.json", vision_config={"patch_size": 16})
    update_json(folder / "preprocessor_config.json", size=PUBLISHED_SIZE, patch_size=16)
    picture = write_png(tmp_path / "blank.png", np.zeros((height, width, 3), np.uint8))
    ids = rote("tokenize", "--chat", "-m", folder, "--image", picture, input='{"prompt": "?"}').json()
    assert ids.count(IMAGE_TOKEN) == fit_width * fit_height // 32**2


@each_family
def test_logits_do_not_depend_on_chunks(load, family):
    case = load(family)
    expected = case.logits()
    for chunk in (1, 23):
        assert_same_bits(case.logits("--prefill-chunk", chunk), expected)


@each_family
def test_rows_give_the_same_bits_however_they_are_scheduled(rote, tmp_path, family):
    names = [write_pattern(tmp_path, *size).name for size in ((90, 10), (40, 64), (64, 40), (130, 120))]
    rows = [{"prompt": f"Say {i}.", "images": names[i % 4 : i % 5]} for i in range(21)]
    (tmp_path / "in.jsonl").write_text(lines(rows))

    def answer(*flags):
        model = MODELS / f"tiny-{family}"
        return rote("batch", tmp_path / "in.jsonl", "-m", model, "-n", 40, "--ignore-eos", "--logprobs", 1, *flags)

    alone = parse(answer("--max-batch", 1, "--no-prefix-cache").stdout)
    for flags in ([], ["--prefill-chunk", 7], ["--kv-tokens", 480]):
        assert parse(answer(*flags).stdout) == alone, flags


def test_a_gpu_takes_a_large_picture_in_slices(rote, load, logits, tmp_path):
    if rote.device == "cpu":
        pytest.skip("needs a GPU")
    case = load("qwen3_5")
    update_json(case.folder / "preprocessor_config.json", size=PUBLISHED_SIZE)
    picture = write_pattern(tmp_path, 400, 360)
    reference = Reference.from_logits(logits(case.folder, picture, "--device", "cpu"))
    assert reference.mean_bucket_kl(logits(case.folder, picture)) < MAX_KL_RATIO * case.expected["bf16_bucket_kl"]


@pytest.mark.parametrize("family", ["qwen3_vl", "qwen3_5"])
def test_llama_cpps_pair_of_files_gives_the_logits_of_its_folder(rote, load, logits, tmp_path, family):
    case = load(family)
    update_json(case.folder / "preprocessor_config.json", size=PUBLISHED_SIZE)
    picture = write_pattern(tmp_path, 300, 200)
    reference = Reference.from_logits(logits(case.folder, picture, "--device", "cpu"))
    own = logits(MODELS / f"tiny-{family}-gguf/model.gguf", picture)
    if rote.device == "cpu":
        assert reference.worst_top_difference(own) < MAX_TOP_DIFFERENCE
    else:
        assert reference.mean_bucket_kl(own) < MAX_KL_RATIO * case.expected["bf16_bucket_kl"]


def test_an_encoder_may_be_quantised_and_is_part_of_the_hash(rote, logits, tmp_path):
    model, encoder = MODELS / "tiny-qwen3_vl-gguf/model.gguf", MODELS / "tiny-qwen3_vl-q8_0-encoder.gguf"
    picture = write_pattern(tmp_path, 300, 200)
    reference = Reference.from_logits(logits(model, picture))
    assert 0 < reference.mean_bucket_kl(logits(model, picture, "--mmproj", encoder)) < MAX_QUANTISED_KL
    run = ["run", "-m", model, "--json", "-n", 1, "--image", picture, "?"]
    assert rote(*run).json()["request_hash"] != rote(*run, "--mmproj", encoder).json()["request_hash"]


def test_only_a_lone_encoder_that_fits_is_found(rote, tmp_path):
    model = shutil.copyfile(MODELS / "tiny-qwen3_vl-gguf/model.gguf", tmp_path / "model.gguf")
    own, other = (MODELS / f"tiny-{family}-gguf/mmproj-bf16.gguf" for family in ("qwen3_vl", "qwen3_5"))
    run = ["run", "-m", model, "-n", 1, "?"]
    with_image = [*run, "--image", write_pattern(tmp_path, 40, 40)]
    assert "--mmproj" in rote.error(*with_image, code=2)
    shutil.copyfile(other, tmp_path / "mmproj-other.gguf")
    rote(*run)
    assert "another model" in rote.error(*with_image, code=2)
    shutil.copyfile(own, tmp_path / "model.MMPROJ.gguf")
    assert "2 mmproj files" in rote.error(*with_image, code=2)
    (tmp_path / "mmproj-other.gguf").unlink()
    assert "model.MMPROJ.gguf" in rote(*with_image).stderr

    assert "another model" in rote.error(*run, "--mmproj", other, code=3)
    assert "clip.projector_type" in rote.error(*run, "--mmproj", model, code=3)
    assert "is a folder" in rote.error("run", "-m", VL, "--mmproj", own, "?", code=3)
    assert "is for Qwen3-VL" in rote.error("info", "-m", MODELS / "tiny-gpt_oss.gguf", "--mmproj", own, code=3)


def test_a_model_without_its_tower_takes_text(rote, load):
    case = load("qwen3_5", dtype="float32")
    case.save({name: tensor for name, tensor in read_weights(MODELS / "tiny-qwen3_5").items() if "visual" not in name})
    rote("run", "-m", case.folder, "-n", 1, "?")
    assert "no vision tower" in rote.error("run", *case.flags, "?", code=2)


def test_what_is_no_picture_for_it_fails_its_row_alone(rote, tmp_path):
    narrow = write_pattern(tmp_path, 402, 2).name
    video = user({"type": "video", "video": "a.mp4"}, "What happens?")
    rows = [{"prompt": "?", "images": [narrow]}, {"messages": [video]}, {"prompt": "<|image_pad|>"}] * 2
    (tmp_path / "in.jsonl").write_text(lines(rows))
    records = parse(rote("batch", tmp_path / "in.jsonl", "-m", VL, "-n", 1, code=1).stdout)
    assert [record.get("error", {}).get("code") for record in records] == ["invalid_image", "invalid_request", None] * 2


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("preprocessor_config", "merge_size", 3),
        ("preprocessor_config", "do_resize", False),
        ("preprocessor_config", "size", {"height": 60, "width": 120}),
        ("config", "vision_config", {"deepstack_visual_indexes": [2, 1]}),
        ("config", "vision_config", {"hidden_act": "quick_gelu"}),
    ],
)
def test_a_setting_that_rote_cannot_honour_is_refused(rote, tmp_path, file, key, value):
    folder = copy_model(tmp_path, VL)
    update_json(folder / f"{file}.json", **{key: value})
    assert f"/{file}.json: {key}" in rote.error("info", "-m", folder, code=3)
