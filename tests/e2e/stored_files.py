"""Makes the files that a release's users have stored, for tests/data/stored/VERSION. Run it once, with that release:

PYTHONPATH=. python tests/e2e/stored_files.py RELEASED_ROTE tests/data/stored/0.1.0
"""

import base64
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from checkpoints import END, add_tokens, make_reciting_model
from gguf_files import convert
from jobs import lines, openai_row, wait_until

DATA = Path(__file__).resolve().parents[1] / "data"
MODEL = DATA / "models/tiny-idefics3"
FLAGS = ["-n", "6", "--seed", "3"]
JOURNALLED_ROWS = 9
PICTURE = DATA / "images/rgb8.png"
SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}


def rows():
    url = "data:image/png;base64," + base64.b64encode(PICTURE.read_bytes()).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "And this?"}]
    chat = [{"role": "user", "content": "Hi"}]
    return [
        {"id": "greedy", "prompt": "Hello", "logprobs": 2, "metadata": {"page": 1}, "topic": "é"},
        {"id": "sampled", "prompt": "Hello", "temperature": 0.8, "top_p": 0.9, "repetition_penalty": 1.1},
        {"id": "samples", "prompt": "Hello", "temperature": 1, "n": 2},
        openai_row("chat", "/v1/chat/completions", messages=chat, temperature=1, n=2, logprobs=True, user="u"),
        openai_row("completion", "/v1/completions", prompt="Once", max_tokens=4),
        {"id": "schema", "prompt": "JSON?", "schema": SCHEMA, "max_tokens": 120},
        {"id": "image", "prompt": "What is this?", "images": ["picture.png"]},
        {"id": 1.5, "prompt": "Once", "raw": True, "stop": ["zz"], "ignore_eos": True},
        {"prompt_token_ids": [5, 6, 7], "seed": 11, "min_p": 0.05},
        {"id": "parts", "messages": [{"role": "user", "content": parts}]},
        {"id": "choice", "prompt": "Yes?", "choices": ["Yes", "No"], "system": "Be brief."},
    ]


def make_gguf(folder):
    return convert(DATA / "models/tiny-llama").write(folder / "model.gguf")


def make_yarn_gguf(folder):
    model = convert(DATA / "models/tiny-llama")
    del model.tensors["rope_freqs.weight"]
    rope = {"type": "yarn", "factor": 4.0, "original_context_length": 64, "yarn_attn_factor": 0.878}
    model.metadata |= {f"llama.rope.scaling.{key}": value for key, value in rope.items()}
    return model.write(folder / "model.gguf")


def reciter(*tokens, special=()):
    def make(folder):
        model = Path(shutil.copytree(DATA / "models/tiny-llama", folder / "model", copy_function=shutil.copyfile))
        make_reciting_model(model, *tokens, END)
        add_tokens(model, *special, special=True)
        return model

    return make


HI = [{"role": "user", "content": "Hi"}]
STOP = "<|observation|>"
# A model and its rows. Release 0.1.0 answered those whose ids start with "wrong" wrongly.
OTHER_JOBS = {
    "gguf": (make_gguf, [{"id": "right", "prompt": "Hi"}]),
    "yarn": (make_yarn_gguf, [{"id": "wrong", "prompt": "Hi"}]),
    "special": (
        reciter("ok", STOP, "XY", special=[STOP]),
        [
            {"id": "right", "prompt": "Hi", "stop": "Y"},
            openai_row("right-openai", "/v1/chat/completions", messages=HI, stop="<|im_end|>"),
            {"id": "wrong-stop", "prompt": "Hi", "stop": STOP},
            {"id": "wrong-raw", "prompt": "Hi", "raw": True},
            {"id": "wrong-setting", "prompt": "Hi", "min_tokens": 5},
            {"id": "wrong-prompt", "messages": [{"role": "developer", "content": "Be brief."}, *HI]},
            openai_row("wrong-openai", "/v1/chat/completions", messages=HI, stop=STOP),
        ],
    ),
    "thinking": (
        reciter("\n\n", "<think>", "Hmm", "</think>", "Four"),
        [{"id": "wrong", "prompt": "Hi"}, openai_row("wrong-openai", "/v1/chat/completions", messages=HI)],
    ),
}


def write_journal(rote, folder):
    """As a job leaves it that is killed while it waits for more rows."""
    journal = folder / "interrupted.jsonl.partial"
    command = [rote, "batch", "-", "-o", "interrupted.jsonl", "-m", MODEL, "--device", "cpu", *FLAGS]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE) as process:
        process.stdin.write(lines(rows()[:JOURNALLED_ROWS]).encode())
        process.stdin.flush()
        wait_until(lambda: journal.exists() and journal.read_text().count("\n") == JOURNALLED_ROWS + 2)
        process.kill()


def main(rote, folder):
    def run(*arguments):
        subprocess.run([rote, *arguments, "--device", "cpu", *FLAGS], cwd=folder, check=True)

    folder.mkdir(parents=True)
    shutil.copyfile(PICTURE, folder / "picture.png")
    (folder / "rows.jsonl").write_text(lines(rows()))
    run("batch", "rows.jsonl", "-o", "finished.jsonl", "-m", MODEL)
    write_journal(rote, folder)
    (folder / "suite.jsonl").write_text(lines(rows()).replace(', "n": 2', ""))
    run("check", "suite.jsonl", "--record", "suite.jsonl", "-m", MODEL)
    for name, (make_model, job_rows) in OTHER_JOBS.items():
        with tempfile.TemporaryDirectory() as scratch:
            (Path(scratch) / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in job_rows))
            run("batch", Path(scratch) / "in.jsonl", "-o", f"{name}.jsonl", "-m", make_model(Path(scratch)))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
