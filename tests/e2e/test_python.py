"""The module `rote`, on the executable under test."""

import collections
import datetime
import gc
import multiprocessing
import types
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
    with pytest.raises(RoteError, match="closed"):
        engine.run("Hi")


def test_a_batch_that_is_left_holds_up_nothing(start, model_copy):
    with start(make_endless_model(model_copy)) as engine:
        records = engine.batch([{"prompt": "a", "max_tokens": 900}, {"prompt": "b", "max_tokens": 250_000}])
        assert next(records)["text"] == "la" * 900
        records.close()
        assert engine.run("Hi")["text"] == "la" * 8


@pytest.mark.parametrize("collect", [set, tuple, np.array, dict.fromkeys, iter])
def test_any_collection_is_a_list_of_choices(start, collect):
    def choices():
        made = collect(["No", "Yes"])
        return made.keys() if isinstance(made, dict) else made

    with start() as engine, start(choices=choices()) as with_default:
        expected = engine.run("Hi", choices=["No", "Yes"])
        assert engine.run("Hi", choices=choices()) == with_default.run("Hi") == expected


class NotAvailable:
    """As pandas.NA behaves."""

    __hash__ = None

    def __eq__(self, _):
        return self

    def __bool__(self):
        raise TypeError("ambiguous")


@pytest.mark.parametrize("value", [b"Hi", None, NotAvailable(), np.datetime64("NaT", "s"), float("nan")])
def test_bytes_and_missing_values_never_pass_for_text(start, value):
    parts = [{"type": "text", "text": value}]
    rows = [value, {"prompt": value}, *([{"role": "user", "content": content}] for content in (value, parts))]
    rows += [{"prompt": "a", key: ["Yes", value]} for key in ("choices", "stop")]
    with start() as engine:
        assert [record["error"]["code"] for record in engine.batch(rows)] == ["invalid_request"] * len(rows)
        if isinstance(value, bytes):
            with pytest.raises(RoteError, match=r"system is .*bytes"):
                engine.run("a", system=value)
        else:
            with start(system=value) as with_default:
                assert engine.run("a", system=value) == with_default.run("a") == engine.run("a")
    with pytest.raises(TypeError, match="choices"):
        start(choices=["Yes", value])


def test_only_named_cells_reach_a_template(start):
    row = {"text": "good", "stars": 5}
    with start(column="text") as engine:
        assert list(engine.batch([collections.namedtuple("Row", row)(**row)])) == list(engine.batch([row]))
        for unnamed in (("good", 5), ["good", 5], (0, row), np.array(["good", "5"])):
            with pytest.raises(TypeError, match="no names"):
                list(engine.batch([unnamed]))


def test_cells_read_as_they_print(start):
    cells = {"0.1": np.float32(0.1), "2024-01-02": np.datetime64("2024-01-02"), "[1,2]": np.arange(1, 3)}
    cells["2024-01-02T00:00:00.000000000"] = np.datetime64("2024-01-02", "ns")
    cells["7"] = types.SimpleNamespace(ndim=0, dtype=object(), item=lambda: 7)  # As a tensor of PyTorch's.
    with start() as engine:
        hashes = [record["request_hash"] for record in engine.batch([{0: cell} for cell in cells.values()], column=0)]
        assert hashes == [record["request_hash"] for record in engine.batch(list(cells))]


def test_each_sample_of_a_failed_row_has_a_record(start):
    rows = [None, {"text": NotAvailable()}, {"text": b"a"}, "\ud800", {"id": 1, "text": "a"}, "b"]
    with start() as engine:
        records = list(engine.batch(rows, column="text", samples=2))
        assert [(record["sample"], "error" in record) for record in records] == [
            (sample, row != "b") for row in rows for sample in (0, 1)
        ]
        rows = [
            {"prompt": "a", "continuation": "b"},
            {"custom_id": "a", "body": {}},
            [{"role": "user", "content": "c"}],
        ]
        records = list(engine.batch(rows, samples=2))
        assert ["error" in record for record in records] == [False, True, True, False, False]


def test_a_template_must_use_the_row(start):
    with start(column="other") as engine:
        (record,) = engine.batch([{"text": "a"}], prompt_template="Summarise {{text}}")
        assert "would be the same" in record["error"]["message"]
        with pytest.raises(TypeError, match="not both"):
            list(engine.batch(["a"], prompt_template="{text}", column="text"))
        with pytest.raises(TypeError, match="batch"):
            engine.run("a", prompt_template="{text}")


def test_no_picture_is_dropped_unseen(start, tmp_path):
    picture = write_pattern(tmp_path, 20, 20)

    def fault(engine, row, **settings):
        (record,) = engine.batch([row], **settings)
        return record.get("error", {}).get("message", "")

    with start(VISION_MODEL, image_root=tmp_path) as engine:
        for cell in (picture, str(picture), picture.read_bytes(), [picture], {"path": str(picture)}):
            assert "image_column='pic'" in fault(engine, {"q": "a", "pic": cell}, column="q")
            assert "image_column='pic'" in fault(engine, {"prompt": "a", "pic": cell})
            assert not fault(engine, {"prompt": "a", "pic": cell}, image_column="")
        row = {"q": "a", "images": [picture]}
        assert "image_column='images'" in fault(engine, row, column="q")
        assert "no 'picture'" in fault(engine, row, column="q", image_column="picture")
        assert "both" in fault(engine, row, column="q", image_column="images", image=picture)
        assert not fault(engine, row, prompt_template="Describe it.", image_column="images")
    with start() as engine:
        assert not fault(engine, {"q": "a", "image": picture}, column="q")
        assert "takes no images" in fault(engine, {"prompt": "a", "image": picture})


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_is_refused_and_disturbs_nothing(start):
    def use(engine):
        with pytest.raises(RoteError, match="fork"):
            engine.run("Hi")

    with start() as engine:
        expected = engine.run("Hi")
        forked = multiprocessing.get_context("fork").Process(target=use, args=[engine])
        forked.start()
        forked.join()
        assert forked.exitcode == 0 and engine.run("Hi") == expected


def test_an_engine_that_is_dropped_ends_its_process(start):
    process = start()._child.process
    gc.collect()
    assert process.wait(timeout=60) < 0


def test_a_call_does_not_wait_for_an_earlier_one(start, model_copy):
    with start(make_endless_model(model_copy)) as engine:
        records = engine.batch([{"prompt": "a", "max_tokens": 900}, {"prompt": "b", "max_tokens": 250_000}])
        next(records)
        assert engine.run("Hi")["text"] == "la" * 8
        records.close()
