"""The forms of -m, and `list` and `rm`, against a mock hub on 127.0.0.1."""

import shutil

import pytest
from checkpoints import update_json
from test_hub import COMMIT, NAME, NEXT_COMMIT, Client, Hub, contents

SMALL, LARGE = "tiny-Q4_K_M.gguf", "more/tiny-Q8_0.gguf"


@pytest.fixture
def gguf(tiny_llama):
    return tiny_llama.with_name("tiny-qwen3_moe.gguf")


@pytest.fixture
def serve(rote, tmp_path):
    with Hub({}) as hub:

        def serve(files, commit=COMMIT):
            hub.commits[commit] = files
            hub.refs["main"] = commit
            return Client(rote, hub, tmp_path / "home")

        yield serve


@pytest.fixture
def several(serve, gguf):
    return serve({SMALL: gguf.read_bytes(), LARGE: gguf.read_bytes() + bytes(32), "mmproj-F16.gguf": b"GGUF"})


def tokens(rote, model, **options):
    return rote("run", "-m", model, "--json", "-n", 4, "--token-ids", "1,2,3", **options).json()["token_ids"]


@pytest.mark.parametrize(
    "name",
    [
        f"hf.co/{NAME}",
        f"{NAME}:latest",
        f"https://huggingface.co/{NAME}",
        f"https://huggingface.co/{NAME}/tree/main",
        f"https://huggingface.co/{NAME}/blob/{COMMIT}/config.json",
    ],
)
def test_a_repository_as_people_paste_it(serve, tiny_llama, name):
    client = serve(contents(tiny_llama))
    assert client.pull(name) == client.snapshot


@pytest.mark.parametrize(
    ("name", "file"),
    [
        (f"{NAME}:Q4_K_M", SMALL),
        (f"hf.co/{NAME}:q8_0", LARGE),
        (f"https://huggingface.co/{NAME}/resolve/main/{LARGE}?download=true", LARGE),
    ],
)
def test_one_gguf_model_of_several(several, name, file):
    assert several.pull(name) == several.pull(name, HF_HUB_OFFLINE=1) == several.snapshot / file
    assert [*contents(several.snapshot)] == [file]


@pytest.mark.parametrize("name", [NAME, f"{NAME}:Q5_K_M"])
def test_no_choice_among_several_lists_them(several, name):
    message = several.failure(name)
    assert f"{NAME}:{SMALL} (" in message and f"{NAME}:{LARGE} (" in message and "iB)" in message
    assert "mmproj" not in message


def test_a_lone_gguf_model_needs_no_name_and_pull_updates_it(rote, serve, gguf):
    client = serve({SMALL: gguf.read_bytes()})
    assert tokens(rote, NAME, env=client.env) == tokens(rote, gguf)
    assert client.pull(HF_HUB_OFFLINE=1) == client.snapshot / SMALL
    serve({SMALL: gguf.read_bytes() + bytes(32)}, NEXT_COMMIT)
    assert client.pull().parent.name == client.pull(HF_HUB_OFFLINE=1).parent.name == NEXT_COMMIT


def test_a_gguf_file_is_known_by_its_content(rote, gguf, tmp_path):
    shutil.copyfile(gguf, tmp_path / "a.gguf")
    shutil.copyfile(gguf, tmp_path / "sha256-0123")
    assert tokens(rote, tmp_path) == tokens(rote, tmp_path / "sha256-0123") == tokens(rote, gguf)
    shutil.copyfile(gguf, tmp_path / "b.gguf")
    assert "b.gguf (" in rote.error("info", "-m", tmp_path, code=3)


def test_an_adapters_repository(rote, serve, tiny_llama, tmp_path):
    adapter = shutil.copytree(tiny_llama.with_name("tiny-llama-lora-full"), tmp_path / "adapter")
    update_json(adapter / "adapter_config.json", base_model_name_or_path=str(tiny_llama))
    assert tokens(rote, NAME, env=serve(contents(adapter)).env) == tokens(rote, adapter) != tokens(rote, tiny_llama)


def test_list_and_rm(rote, several):
    def listed():
        return [line.split()[0] for line in rote("list", env=several.env).stdout.splitlines()]

    assert listed() == []
    for file in (SMALL, LARGE):
        several.pull(f"{NAME}:{file}")
    assert listed() == [f"{NAME}:{LARGE}", f"{NAME}:{SMALL}"]
    rote("rm", f"{NAME}:Q8_0", env=several.env)
    assert listed() == [f"{NAME}:{SMALL}"] and len(contents(several.cache / "blobs")) == 1
    assert "not in the cache" in rote.error("rm", f"{NAME}:{LARGE}", env=several.env, code=3)
    for name in (several.snapshot, f"{NAME}:latest", f"https://huggingface.co/{NAME}/blob/main/README.md"):
        rote.error("rm", name, env=several.env, code=2)
    rote("rm", NAME, env=several.env)
    assert not several.cache.exists()
