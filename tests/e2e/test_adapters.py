"""LoRA adapters, against PEFT. tools/reference/adapters.py makes them and the expected values."""

import shutil

import pytest
import safetensors.numpy
from checkpoints import update_json
from test_accuracy import Model, both_paths

WEIGHTS = "adapter_model.safetensors"


@pytest.fixture
def adapter(tiny_llama, tmp_path):
    return shutil.copytree(tiny_llama.with_name("tiny-llama-lora-full"), tmp_path / "adapter")


@both_paths
@pytest.mark.parametrize("name", ["tiny-llama-lora-plain", "tiny-llama-lora-full"])
def test_logits_match_peft(rote, tiny_llama, tmp_path, name, path):
    model = Model(rote, tiny_llama, name, tmp_path)
    assert model.error(model.logits(tiny_llama, "--adapter", tiny_llama.with_name(name), *path), is_16_bit=True) < 1
    assert model.error(model.logits(tiny_llama, *path), is_16_bit=True) > 1


@pytest.mark.parametrize("change", [{"use_rslora": False}, {"alpha_pattern": {}}, {"lora_alpha": 6}])
def test_each_setting_counts(rote, tiny_llama, adapter, tmp_path, change):
    update_json(adapter / "adapter_config.json", **change)
    model = Model(rote, tiny_llama, "tiny-llama-lora-full", tmp_path)
    assert model.error(model.logits(tiny_llama, "--adapter", adapter), is_16_bit=True) > 1


def test_an_adapter_brings_its_model_and_is_part_of_the_hash(rote, tiny_llama, adapter):
    def run(*flags):
        return rote("run", "--json", "-n", 8, "Hi", *flags).json()

    update_json(adapter / "adapter_config.json", base_model_name_or_path=str(tiny_llama))
    adapted = run("-m", tiny_llama, "--adapter", adapter)
    assert run("-m", adapter) == run("--adapter", adapter) == adapted
    tensors = safetensors.numpy.load_file(adapter / WEIGHTS)
    tensors[min(tensors)].flat[0] += 1
    safetensors.numpy.save_file(tensors, adapter / WEIGHTS)
    assert len({result["request_hash"] for result in (adapted, run("-m", adapter), run("-m", tiny_llama))}) == 3


@pytest.mark.parametrize(
    ("key", "value"), [("peft_type", "PROMPT_TUNING"), ("use_dora", True), ("init_lora_weights", "pissa")]
)
def test_other_kinds_are_refused_by_name(rote, tiny_llama, adapter, key, value):
    update_json(adapter / "adapter_config.json", **{key: value})
    assert key in rote.error("run", "-m", tiny_llama, "--adapter", adapter, "Hi", code=3)


def test_an_adapter_of_another_model_is_refused(rote, tiny_llama, tiny_llama_odd, adapter):
    def refusal(model):
        return rote.error("score", "-m", model, "--adapter", adapter, "--token-ids", "1,2", code=3)

    assert WEIGHTS in refusal(tiny_llama_odd)
    tensors = safetensors.numpy.load_file(adapter / WEIGHTS)
    safetensors.numpy.save_file({k.replace("layers.1", "layers.9"): v for k, v in tensors.items()}, adapter / WEIGHTS)
    assert "layers.9" in refusal(tiny_llama)


def test_an_adapters_template_replaces_the_models_only_if_it_has_one(rote, tiny_llama, adapter):
    def prompt_tokens(*flags):
        return rote("run", "--json", "-n", 1, "-m", tiny_llama, *flags, "Hi").json()["usage"]["prompt_tokens"]

    config = adapter / "tokenizer_config.json"
    config.write_text('{"chat_template": "{{ messages[0].content }}"}')
    assert prompt_tokens("--adapter", adapter) == prompt_tokens("--raw") < prompt_tokens()
    config.write_text("{}")
    shutil.copyfile(tiny_llama / "tokenizer.json", adapter / "tokenizer.json")
    assert prompt_tokens("--adapter", adapter) == prompt_tokens()
