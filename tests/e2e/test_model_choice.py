"""The user always knows which model answers, and how it is prompted."""

import shutil

import pytest

DEFAULT_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def run(rote, tiny_llama, tmp_path):
    """In a folder where the default model's name is a tiny model's path."""
    shutil.copytree(tiny_llama, tmp_path / DEFAULT_NAME)
    return lambda *args, **options: rote(*args, cwd=tmp_path, **options)


@pytest.mark.parametrize("name", ["llama3.2", "Qwen/Qwen3-0.6B", "models/a.gguf", "gemma3:4b", "mistral", DEFAULT_NAME])
def test_a_model_in_the_prompts_place_is_refused(run, tiny_llama, name):
    outcome = run("run", name, "Why?", "-n", 1, code=2)
    assert f'rote run -m {name} "Why?"' in outcome.stderr and outcome.stdout == ""
    run("run", "-m", tiny_llama, name, "Why?", "-n", 1)


@pytest.mark.parametrize("prompt", [["llama"], ["and/or"], ["1/2"], ["Summarise:", "text"], ["Is llama3.2 good?"]])
def test_a_prompt_is_not_taken_for_a_model(run, prompt):
    run("run", *prompt, "-n", 1)


@pytest.mark.parametrize("command", [["run", "Hi"], ["chat"], ["batch", "-"]])
def test_stderr_names_the_default_model_and_a_missing_template(run, model_copy, command):
    options = {"input": '{"prompt": "Hi"}\n'} if command[0] != "run" else {}
    assert f"default model, {DEFAULT_NAME}" in run(*command, "-n", 1, **options).stderr
    stderr = run(*command, "-n", 1, "-m", model_copy, **options).stderr
    assert "default model" not in stderr and "no chat template" not in stderr
    (model_copy / "tokenizer_config.json").write_text("{}")
    assert "no chat template" in run(*command, "-n", 1, "-m", model_copy, code=None, **options).stderr
