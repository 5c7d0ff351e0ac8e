"""The module `rote`, on the executable under test."""

import datetime
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checkpoints import make_endless_model
from jobs import lines, parse
from test_vision import MODEL as VISION_MODEL

from tools.python.rote import Engine, RoteError, child
from tools.reference.pictures import write_pattern

FLAGS = ["--temperature", 1, "-n", 8]


@pytest.fixture
def start(rote, tiny_llama, monkeypatch):
    monkeypatch.setattr(child, "EXECUTABLE", rote.executable)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    defaults = {"device": rote.device, "temperature": 1, "max_tokens": 8}
    return lambda model=tiny_llama, **flags: Engine(model, **defaults | flags)


def test_run_equals_the_command_whatever_came_before(rote, start, tiny_llama):
    def command(*flags):
        return rote(
            "run", "-m", tiny_llama, "--json", *FLAGS, "--system=-x", "--stop=a", "--stop=b", *flags, "Hi"
        ).json()

    with start(system="-x", stop=["a", "b"], speculate=False, no_prefix_cache=True) as engine:
        assert engine.run("Hi") == engine.run([{"role": "user", "content": "Hi"}]) == command()
        assert engine.run("Hi", seed=3, top_k=np.int64(5)) == command("--seed", 3, "--top-k", 5)
        with ThreadPoolExecutor(8) as threads:
            assert list(threads.map(lambda seed: engine.run("Hi", seed=seed)["seed"], range(40))) == [*range(40)]


@pytest.mark.parametrize("settings", [{}, {"seed": 7}, {"samples": 3}])
def test_batch_equals_the_command(rote, start, tiny_llama, settings):
    rows = [{"prompt": "a"}, {"id": "é", "prompt": "b", "metadata": [1]}, {"id": 1.5, "prompt": "c", "max_tokens": 2}]
    flags = [f"--{key}={value}" for key, value in settings.items()]
    expected = parse(rote("batch", "-", "-m", tiny_llama, *FLAGS, *flags, input=lines(rows)).stdout)
    with start() as engine, start(**settings) as with_defaults:
        assert list(engine.batch(rows, **settings)) == list(engine.batch(iter(rows), **settings)) == expected
        assert list(with_defaults.batch(rows)) == expected


def test_a_template_is_filled_as_by_the_command(rote, start, tiny_llama):
    rows = [{"a b": value, "n": 4} for value in ["{n} \\1 é\n", 1.5, True, [1, "é"], {"k": None}, ""]]
    template, choices = "{{{ a b }}} {n}", ["Good", "Bad"]
    flags = ["--prompt-template", template, "--row-keys", "data", "--choice", "Good", "--choice", "Bad"]
    expected = parse(rote("batch", "-", "-m", tiny_llama, *FLAGS, *flags, input=lines(rows)).stdout)
    with start() as engine:
        assert list(engine.batch(rows, prompt_template=template, choices=choices)) == expected
        day = {"day": datetime.date(2020, 1, 2)}
        (dated,), (plain,) = engine.batch([day], column="day"), engine.batch(["2020-01-02"])
        assert dated == plain | {"metadata": day}
        with pytest.raises(ValueError, match="stray"):
            list(engine.batch(rows, prompt_template="{a b} }"))


def test_a_row_that_fails_keeps_its_place_and_is_logged(start, caplog):
    rows = [{"text": "a"}, {"text": float("nan")}, {"text": "\ud800"}, {"id": "1", "text": "b"}, {"text": "c"}]
    with start() as engine:
        records = list(engine.batch(rows, column="text"))
    assert [record["id"] for record in records] == [1, 2, 3, "1", 5]
    codes = [record.get("error", {}).get("code") for record in records]
    assert codes == [None, "invalid_request", "invalid_request", "duplicate_id", None]
    assert "row 2: the row has no 'text'" in caplog.text


def test_schemas_and_images_may_be_values_or_paths(rote, start, tmp_path):
    schema, picture = {"enum": [17]}, write_pattern(tmp_path, 20, 20)
    expected = rote("run", "-m", VISION_MODEL, "--json", *FLAGS, "--image", picture, "Hi").json()
    with start(schema=schema) as engine:
        assert engine.run("Hi")["text"] == "17"
    with start(VISION_MODEL, image_root=tmp_path) as engine:
        assert engine.run("Hi", image=picture) == engine.run("Hi", images=[picture.read_bytes()]) == expected
        for cell in (picture, picture.read_bytes(), {"bytes": picture.read_bytes(), "path": None}):
            (record,) = engine.batch([{"q": "Hi", "photo": cell}], column="q", image_column="photo", temperature=0)
            assert record["text"] == engine.run("Hi", image=picture, temperature=0)["text"]


def test_mistakes_are_raised(start, tmp_path):
    with pytest.raises(RoteError, match="did you mean --temperature"):
        start(temprature=1)
    with pytest.raises(RoteError, match="absent"):
        start(tmp_path / "absent")
    with start() as engine:
        with pytest.raises(RoteError, match="context") as caught:
            engine.run(prompt_token_ids=[5] * 5000)
        assert caught.value.record["error"]["code"] == "context_length_exceeded"
        with pytest.raises(TypeError, match="threads"):
            engine.run("Hi", threads=2)
        with pytest.raises(TypeError, match="list"):
            engine.batch("Hi")
    with pytest.raises(RoteError, match="stopped"):
        engine.run("Hi")


def test_a_batch_that_is_left_holds_up_nothing(start, model_copy):
    with start(make_endless_model(model_copy)) as engine:
        records = engine.batch([{"prompt": "a", "max_tokens": 900}, {"prompt": "b", "max_tokens": 250_000}])
        assert next(records)["text"] == "la" * 900
        records.close()
        assert engine.run("Hi")["text"] == "la" * 8
