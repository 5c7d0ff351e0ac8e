"""Images in prompts. tools/reference/vision_models.py makes the tiny model and the expected values."""

import base64
import json
import re
import shutil

import numpy as np
import pytest
import safetensors.numpy
from checkpoints import update_json
from jobs import lines, parse
from test_accuracy import DATA, assert_same_bits, read_weights
from test_check import from_elsewhere, read_suite, worst_gap, write_suite

from tools.reference.accuracy import MAX_KL_RATIO, MAX_TOP_DIFFERENCE, Reference
from tools.reference.pictures import write_pattern, write_png

MODEL = DATA / "models/tiny-idefics3"
IMAGE_TOKEN = 2
VISION = "model.vision_model."
ANSWER = ["-m", MODEL, "--threads", 1, "-n", 8, "--ignore-eos", "--logprobs", 1]

each_case = pytest.mark.parametrize("name", ["one", "several", "unsplit", "unresized"])


def copy_model(scratch, model=MODEL):
    return shutil.copytree(model, scratch / "model", copy_function=shutil.copyfile)


class Case:
    """A copy of the model with one case's settings, its pictures, and what transformers computes for them."""

    def __init__(self, rote, scratch, name, dtype="bfloat16", model=MODEL):
        self.rote, self.scratch, self.dtype = rote, scratch, dtype
        self.expected = json.loads((DATA / f"expected/{model.name}.json").read_text())[name]
        self.folder = copy_model(scratch, model)
        update_json(self.folder / "preprocessor_config.json", **self.expected["settings"])
        if dtype != "bfloat16":
            self.save(read_weights(model))
        self.flags = ["-m", self.folder]
        for size in self.expected["sizes"]:
            self.flags += ["--image", write_pattern(scratch, *size)]

    def save(self, weights):
        weights = {name: np.ascontiguousarray(tensor, self.dtype) for name, tensor in weights.items()}
        safetensors.numpy.save_file(weights, self.folder / "model.safetensors")

    def logits(self, *flags):
        path, ids = self.scratch / "logits.npy", ",".join(map(str, self.expected["token_ids"]))
        self.rote("score", *self.flags, "--threads", 1, "--token-ids", ids, "--logits", path, *flags)
        return np.load(path)

    def error(self, *flags):
        """As a share of the tolerance that applies on this device."""
        reference = Reference(np.array(self.expected["top_ids"]), np.array(self.expected["logprobs"]))
        if self.dtype != "float32" and self.rote.device != "cpu":
            return reference.mean_bucket_kl(self.logits(*flags)) / (MAX_KL_RATIO * self.expected["bf16_bucket_kl"])
        return reference.worst_top_difference(self.logits(*flags)) / MAX_TOP_DIFFERENCE


@pytest.fixture
def colours(tmp_path):
    """A folder with red.png and blue.png, of one size."""
    for name, colour in {"red": (255, 0, 0), "blue": (0, 0, 255)}.items():
        write_png(tmp_path / f"{name}.png", np.full((30, 40, 3), colour, np.uint8))
    return tmp_path


def user(*parts):
    return {"role": "user", "content": [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]}


def image_url(source):
    return {"type": "image_url", "image_url": {"url": str(source)}}


def batch(rote, folder, rows, *flags, **options):
    (folder / "in.jsonl").write_text(lines(rows))
    outcome = rote("batch", folder / "in.jsonl", *ANSWER, "--stats", *flags, **options)
    return parse(outcome.stdout), outcome.stats()


@each_case
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_logits_match_transformers(rote, tmp_path, name, dtype):
    case = Case(rote, tmp_path, name, dtype)
    for flags in ([], ["--stepwise"], ["--attention", "general"]):
        assert case.error(*flags) < 1, flags


@each_case
def test_prompt_and_greedy_answer_match_transformers(rote, tmp_path, name):
    case = Case(rote, tmp_path, name, "float32")
    prompt, ids = case.expected["prompt"], case.expected["token_ids"][: case.expected["prompt_tokens"]]
    assert rote("tokenize", "--chat", *case.flags, input=json.dumps({"prompt": prompt})).json() == ids
    result = rote("run", *case.flags, "--json", "-n", case.expected["max_tokens"], prompt).json()
    assert result["token_ids"] == case.expected["answer"]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("mistake", ["shuffle order", "positions", "colour order", "norm shift"])
def test_a_planted_mistake_fails(rote, tmp_path, mistake, dtype):
    name, change = {
        "shuffle order": (
            "model.connector.modality_projection.proj.weight",
            lambda w: w.reshape(64, 2, 2, 64).swapaxes(1, 2),
        ),
        "positions": (VISION + "embeddings.position_embedding.weight", lambda w: w.reshape(6, 6, 64).swapaxes(0, 1)),
        "colour order": (VISION + "embeddings.patch_embedding.weight", lambda w: w[:, ::-1]),
        "norm shift": (VISION + "encoder.layers.1.layer_norm2.bias", np.zeros_like),
    }[mistake]
    case, weights = Case(rote, tmp_path, "one", dtype), read_weights(MODEL)
    case.save(weights | {name: change(weights[name]).reshape(weights[name].shape)})
    assert case.error() > 1


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_logits_do_not_depend_on_chunks_or_threads(rote, tmp_path, dtype):
    case = Case(rote, tmp_path, "several", dtype)
    expected = case.logits("--prefill-chunk", 512)
    for flags in (["--prefill-chunk", 1], ["--prefill-chunk", 17], ["--prefill-chunk", 100, "--threads", 2]):
        assert_same_bits(case.logits(*flags), expected)


@pytest.mark.parametrize(
    ("size", "rows", "cols"), [((640, 480), 3, 4), ((480, 640), 4, 3), ((100, 100), 4, 4), ((3000, 200), 1, 4)]
)
def test_tiles_at_smolvlm_sizes(rote, tmp_path, size, rows, cols):
    folder = copy_model(tmp_path)
    update_json(folder / "config.json", scale_factor=4, vision_config={"image_size": 512, "patch_size": 16})
    settings = {"size": {"longest_edge": 2048}, "max_image_size": {"longest_edge": 512}}
    update_json(folder / "processor_config.json", image_seq_len=64, image_processor=settings)
    flags = ["-m", folder, "--image", write_pattern(tmp_path, *size)]
    text = rote("tokenize", "--chat", "--text", *flags, input='{"prompt": "?"}').stdout
    markers = [f"<row_{row + 1}_col_{col + 1}>" for row in range(rows) for col in range(cols)] + ["<global-img>"]
    assert re.findall("(<[^<]*>)(?:<image>){64}(?!<image>)", text) == markers
    assert text.count("<image>") == 64 * len(markers)


def test_the_prefix_cache_and_the_hash_tell_images_apart(rote, colours):
    rows = [{"prompt": "What colour?", "seed": 0, "images": [name]} for name in ("red.png", "blue.png", "red.png")]
    cached, stats = batch(rote, colours, rows, "--max-batch", 1)
    assert cached == batch(rote, colours, rows, "--no-prefix-cache")[0]
    red, blue, again = cached
    assert red["logprobs"] != blue["logprobs"] and red["request_hash"] != blue["request_hash"]
    assert again == red | {"id": 3}
    assert int(stats["cached_prompt_tokens"]) == (red["usage"]["prompt_tokens"] - 1) // 16 * 16


def test_rows_give_the_same_bits_however_they_are_scheduled(rote, tmp_path):
    names = [write_pattern(tmp_path, 90, height).name for height in (10, 40, 41)]
    rows = [{"prompt": f"Say {i}.", "images": names[i % 3 : i % 4], "max_tokens": 100} for i in range(14)]
    alone, _ = batch(rote, tmp_path, rows, "--max-batch", 1, "--no-prefix-cache")
    assert batch(rote, tmp_path, rows)[0] == alone
    assert batch(rote, tmp_path, rows, "--prefill-chunk", 7)[0] == alone
    squeezed, stats = batch(rote, tmp_path, rows, "--kv-tokens", 512)
    assert squeezed == alone and int(stats["preemptions"]) > 0


def test_every_way_to_give_images_means_the_same(rote, colours):
    blue = "data:image/png;base64," + base64.b64encode((colours / "blue.png").read_bytes()).decode()
    rows = [
        {"prompt": "Hi", "images": ["red.png", blue]},
        {"messages": [{"role": "user", "content": "Hi"}], "images": ["red.png", "blue.png"]},
        {"messages": [user(image_url("red.png"), image_url(blue), "Hi")]},
        {"messages": [user({"type": "image"}, {"type": "image", "path": "blue.png"}, "Hi")], "images": ["red.png"]},
    ]
    flags = ["--image", "red.png", "--image", "blue.png"]
    expected = rote("run", *ANSWER, "--json", *flags, "Hi", cwd=colours).json()
    records, _ = batch(rote, colours, [row | {"seed": 0} for row in rows])
    assert records == [expected | {"id": number} for number in (1, 2, 3, 4)]
    assert (
        batch(rote, colours, [{"prompt": "Hi", "images": [blue, "red.png"]}])[0][0]["logprobs"] != expected["logprobs"]
    )

    # A flag's path starts from the working directory, wherever the request file is.
    (colours / "job").mkdir()
    assert batch(rote, colours / "job", [{"prompt": "Hi", "seed": 0}], *flags, cwd=colours)[0] == [expected | {"id": 1}]
    openai = {"custom_id": "a", "url": "/v1/chat/completions", "body": rows[2]}
    [choice] = batch(rote, colours, [openai])[0][0]["response"]["body"]["choices"]
    assert choice["message"]["content"] == expected["text"]


def test_a_sheet_has_an_image_column(rote, colours):
    (colours / "in.csv").write_text("prompt,image\nHi,red.png\nHi,\n")
    records = parse(rote("batch", colours / "in.csv", *ANSWER).stdout)
    expected, _ = batch(rote, colours, [{"prompt": "Hi", "images": ["red.png"]}, {"prompt": "Hi"}])
    assert [row["request_hash"] for row in records] == [row["request_hash"] for row in expected]


def test_a_bad_image_fails_only_its_row(rote, colours):
    (colours / "cut.png").write_bytes((colours / "red.png").read_bytes()[:50])
    sources = ["missing.png", "cut.png", "in.jsonl", "file://red.png"]
    records, _ = batch(rote, colours, [{"prompt": "Hi", "images": [name]} for name in [*sources, "red.png"]], code=1)
    assert len(records.pop()["token_ids"]) == 8
    for source, record in zip(sources, records, strict=True):
        assert record["error"]["code"] == "invalid_image" and source in record["error"]["message"]


def test_a_suite_with_images_is_recorded_and_checked(rote, colours):
    rows = [{"prompt": "Hi", "images": ["red.png"]}, {"messages": [user(image_url("red.png"), "Hi")]}]
    (colours / "elsewhere").mkdir()
    suite = colours / "elsewhere/suite.jsonl"
    rote("check", write_suite(colours / "in.jsonl", rows), "-m", MODEL, "-n", 8, "--record", suite)
    recorded = read_suite(suite)
    assert recorded[0]["images"] == ["../red.png"]
    assert recorded[0]["expect"] == {"token_ids": batch(rote, colours, rows)[0][0]["token_ids"]}
    assert rote("check", suite, "-m", MODEL, cwd=colours).stdout.endswith("2 passed, 0 failed\n")

    # The search for a near match sees the image: only the last token, which is changed here, is not the best.
    for row in recorded:
        row["expect"]["token_ids"][-1] = 0
    outcome = rote("check", from_elsewhere(write_suite(suite, recorded)), "-m", MODEL, "--tolerance", 100, cwd=colours)
    assert outcome.stdout.count("recorded token 7 is") == 2 and worst_gap(outcome) > 0

    (colours / "red.png").unlink()
    assert rote("check", suite, "-m", MODEL, code=1).stdout.count("invalid_image") == 2


def test_more_tiles_than_may_wait_at_once_all_get_answers(rote, colours):
    """Each row has 65 tiles of 768 KiB, so eleven rows pass the limit. A tile is four patches, to keep it quick."""
    folder = copy_model(colours)
    config = json.loads((folder / "config.json").read_text())
    update_json(folder / "config.json", vision_config=config["vision_config"] | {"image_size": 512, "patch_size": 256})
    settings = {"size": {"longest_edge": 4096}, "max_image_size": {"longest_edge": 512}, "resample": 2}
    update_json(folder / "processor_config.json", image_seq_len=1, image_processor=settings)
    weights, stem = read_weights(MODEL), VISION + "embeddings."
    weights[stem + "patch_embedding.weight"] = np.zeros((64, 3, 256, 256), np.float32)
    weights[stem + "position_embedding.weight"] = weights[stem + "position_embedding.weight"][:4]
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    rows = write_suite(colours / "in.jsonl", [{"prompt": "Hi", "images": [write_pattern(colours, 8, 8).name]}] * 13)
    assert len(parse(rote("batch", rows, "-m", folder, "-n", 1).stdout)) == 13
    outcome = rote("check", rows, "-m", folder, "-n", 1, "--record", colours / "suite.jsonl")
    assert outcome.stdout.endswith("13 passed, 0 failed\n")


def test_a_typed_placeholder_stays_text(rote, colours):
    def image_tokens(prompt, *flags):
        ids = rote("tokenize", "--chat", "-m", MODEL, *flags, input=json.dumps({"prompt": prompt})).json()
        return ids.count(IMAGE_TOKEN)

    red = ["--image", colours / "red.png"]
    assert image_tokens("<image>") == 0
    assert image_tokens("<image> and <image>", *red) == image_tokens("<image>?", "--raw", *red) == 13 * 9


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ({"prompt": "<image>", "raw": True}, "has 1 for 0"),
        ({"prompt": "Hi", "raw": True, "images": ["red.png"]}, "has 0 for 1"),
        ({"prompt": "<image>", "allow_special": True, "images": ["red.png"]}, "has 2 for 1"),
        ({"prompt_token_ids": [IMAGE_TOKEN]}, "has 1 image tokens"),
        ({"prompt_token_ids": [IMAGE_TOKEN, 9] * 117, "images": ["red.png"]}, "13 runs of 9"),
        ({"messages": [user({"type": "image"}, "Hi")]}, "images lists 0"),
        ({"messages": [user({"type": "image_url"})]}, "no source"),
        ({"messages": [user({"type": "image_url", "image_url": {"url": "red.png", "detail": "low"}})]}, "detail"),
        ({"messages": [{"role": "system", "content": "Hi"}], "images": ["red.png"]}, "user message"),
        ({"prompt": "Hi", "images": "red.png"}, "a list"),
        ({"prompt": "Hi", "images": ["red.png"] * 100}, "context holds 8192"),
    ],
)
def test_a_mismatch_is_an_error(rote, colours, row, fault):
    assert fault in batch(rote, colours, [row], code=1)[0][0]["error"]["message"]


def test_a_text_model_refuses_images(rote, tiny_llama, colours):
    assert "takes no images" in rote.error("run", "-m", tiny_llama, "--image", colours / "red.png", "Hi", code=2)


def test_chat_puts_images_in_the_next_turn(rote, colours):
    flags = ["-m", MODEL, "-n", 8, "--ignore-eos", "--seed", 0]
    turns = [user(image_url("red.png"), "Hi")]
    first = batch(rote, colours, [{"messages": turns}])[0][0]["text"]
    turns += [{"role": "assistant", "content": first}, user(image_url("blue.png"), "And now?")]
    second = batch(rote, colours, [{"messages": turns}])[0][0]["text"]
    typed = "Hi\n/image missing.png\n/image  blue.png\nAnd now?\n/image blue.png\n/clear\n/image red.png\nHi\n"
    outcome = rote("chat", *flags, "--image", "red.png", input=typed, cwd=colours, code=1)
    assert outcome.stdout == f"{first}\n{second}\n{first}\n"
    assert "missing.png" in outcome.stderr


def test_the_processor_settings_are_in_the_hash(rote, tmp_path):
    folder = copy_model(tmp_path)
    hashes = set()
    for name in ("preprocessor_config.json", "processor_config.json", "config.json"):
        hashes.add(rote("run", "-m", folder, "--json", "-n", 1, "Hi").json()["request_hash"])
        update_json(folder / name, note="changed")
    assert len(hashes) == 3


def test_info_describes_both_families(rote, tmp_path):
    folder = copy_model(tmp_path)
    update_json(folder / "config.json", model_type="smolvlm")
    text = rote("info", "-m", folder).stdout
    assert "family: smolvlm\n" in text and "images: 9 tokens for each tile of 48x48 pixels\n" in text
    assert f"parameters: {sum(tensor.size for tensor in read_weights(MODEL).values())}\n" in text


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("config", "scale_factor", 4),
        ("config", "text_config", {"model_type": "bert"}),
        ("processor_config", "image_seq_len", 64),
        ("preprocessor_config", "max_image_size", {"longest_edge": 96}),
        ("preprocessor_config", "resample", 0),
        ("preprocessor_config", "image_std", [1, 0, 1]),
        ("preprocessor_config", "image_mean", [0, 0]),
    ],
)
def test_a_setting_that_rote_cannot_honour_is_refused(rote, tmp_path, file, key, value):
    folder = copy_model(tmp_path)
    update_json(folder / f"{file}.json", **{key: value})
    assert f"/{file}.json: {key}" in rote.error("info", "-m", folder, code=3)
