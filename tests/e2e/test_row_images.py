"""Where a row's images come from, and which files it may read."""

import shutil

import pytest
from conftest import MODELS, ROOT
from jobs import lines, parse

VISION = MODELS / "tiny-idefics3"
DESCRIBE = ["--prompt-template", "Describe this image."]


@pytest.fixture
def folder(tmp_path):
    """Has a.png and b.jpg. Beside it are the working directory and private/secret.png."""
    for name, source in {"job/a.png": "rgb8.png", "job/b.jpg": "grey.jpg", "private/secret.png": "grey8.png"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(ROOT / "tests/data/images" / source, tmp_path / name)
    (tmp_path / "work").mkdir()
    return tmp_path / "job"


@pytest.fixture
def batch(rote, folder):
    def batch(name, text, *flags, model=VISION, command="batch", **options):
        (folder / name).write_text(text)
        return rote(command, folder / name, "-m", model, "-n", 1, *flags, cwd=folder.with_name("work"), **options)

    return batch


def hashes(outcome):
    return [record["request_hash"] for record in parse(outcome.stdout)]


def errors(outcome):
    return [record.get("error", {}).get("message") for record in parse(outcome.stdout)]


@pytest.mark.parametrize(
    ("name", "text", "column"),
    [
        ("a.csv", "image\na.png\nb.jpg\n", None),
        ("a.csv", "sku,Image_Path\n1,a.png\n2, b.jpg\n", "image_path"),
        ("a.jsonl", lines([{"photo": "a.png"}, {"photo": ["b.jpg"]}]), "photo"),
        ("a.txt", "a.png\nb.jpg\n", "text"),
    ],
)
def test_one_prompt_for_a_column_of_images(batch, name, text, column):
    expected = batch("b.jsonl", lines({"prompt": DESCRIBE[1], "images": [file]} for file in ("a.png", "b.jpg")))
    outcome = batch(name, text, *DESCRIBE, *(["--image-column", column] if column else []))
    assert hashes(outcome) == hashes(expected)
    assert f'images from the column "{column or "image"}"' in outcome.stderr.splitlines()[0]


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "prompt,image_path\nWhat?,a.png\n"), ("a.jsonl", lines([{"prompt": "What?", "image_path": "a.png"}]))],
)
def test_pictures_that_the_model_is_not_given_are_named(batch, name, text):
    assert '--image-column "image_path"' in errors(batch(name, text, code=1))[0]
    assert "no images" in batch(name, text, "--image-column", "").stderr.splitlines()[0]


@pytest.mark.parametrize(
    ("row", "flags"),
    [
        ({"text": "What?", "images": ["a.png"]}, ["--column", "text", "--row-keys", "data"]),
        ({"prompt": "What?", "photo": {"path": "a.png", "bytes": None}}, []),
        ({"prompt": "What?", "photos": [{"bytes": None, "path": "a.png"}]}, []),
    ],
)
def test_pictures_as_data_sets_export_them_are_named(batch, row, flags):
    assert "names pictures" in errors(batch("a.jsonl", lines([row]), *flags, code=1))[0]


def test_a_row_without_its_image_is_not_described(batch):
    first, second = errors(batch("a.csv", "id,image\n1,a.png\n2,\n", *DESCRIBE, code=1))
    assert first is None and "no image" in second


def test_an_image_column_is_data_to_a_text_model(batch, tiny_llama):
    sheet = "prompt,image\nExplain,ubuntu:24.04\nExplain,a.png\n"
    records = parse(batch("a.csv", sheet, model=tiny_llama).stdout)
    assert [record["metadata"]["image"] for record in records] == ["ubuntu:24.04", "a.png"]
    assert "takes no images" in batch("a.csv", sheet, "--image-column", "image", model=tiny_llama, code=2).stderr
    assert "would be the same" in batch("a.csv", sheet, *DESCRIBE, model=tiny_llama, code=2).stderr


def ways_to_name(path):
    parts = [{"type": "image_url", "image_url": {"url": str(path)}}, {"type": "text", "text": "What?"}]
    return [{"prompt": "What?", "images": [str(path)]}, {"messages": [{"role": "user", "content": parts}]}]


@pytest.mark.parametrize("start", ["../private", "{private}", "link", "../job/../private"])
def test_a_row_reads_nothing_outside_its_folders(batch, folder, start):
    private = folder.with_name("private")
    (folder / "link").symlink_to(private)
    start = start.format(private=private)
    there, absent = (lines(ways_to_name(f"{start}/{name}.png")) for name in ("secret", "absent"))
    messages = errors(batch("a.jsonl", there, code=1))
    assert all("--image-root" in message for message in messages)
    assert [message.replace("absent", "secret") for message in errors(batch("a.jsonl", absent, code=1))] == messages
    assert errors(batch("a.jsonl", there, "--image-root", private)) == [None, None]


def test_the_working_directory_and_the_users_own_flag_may_be_read(batch, folder):
    work = shutil.copyfile(folder / "a.png", folder.with_name("work") / "c.png")
    assert errors(batch("a.jsonl", lines(ways_to_name(work)))) == [None, None]
    assert errors(batch("a.txt", "What?", "--image", "../private/secret.png")) == [None]


def test_a_folder_whose_name_starts_alike_is_outside(batch, folder):
    shutil.copytree(folder, folder.with_name("job2"))
    assert "--image-root" in errors(batch("a.jsonl", lines(ways_to_name("../job2/a.png")), code=1))[0]


def test_a_suite_has_the_same_bounds(batch):
    case = {"prompt": "What?", "images": ["../private/secret.png"], "expect": {"not_contains": "zzz"}}
    assert "--image-root" in batch("a.jsonl", lines([case]), command="check", code=1).stdout
    batch("a.jsonl", lines([case]), "--image-root", "../private", command="check")


def test_no_image_column_is_not_a_column_without_a_name(batch):
    assert batch("a.csv", "prompt,,\nWhat?,a,b\n", "--image-column", "").json()["metadata"]["column 3"] == "b"
