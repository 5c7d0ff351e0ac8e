"""Scores a small multiple-choice task with lm-evaluation-harness, through `rote serve` and through transformers.

    python -m tools.reference.harness ROTE FOLDER

It needs `lm-eval[api]` and `accelerate`, and fails unless both pick the same choices with near log-likelihoods.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import lm_eval
import numpy as np

MAX_DIFFERENCE = 1e-3  # In nats, for a whole choice. Both sides compute in float32.
QUESTIONS = {
    "What is the capital of France?": ["Paris", "Rome", "the city of Berlin"],
    "Which animal barks?": ["A dog", "A cat", "A goldfish"],
    "What is 2 + 2?": ["4", "5", "22"],
    "What colour is a ripe banana?": ["Yellow.", "Blue.", "Purple."],
    "Which planet is the largest?": ["Jupiter", "Mars", "Mercury"],
    "What do bees make?": ["honey", "milk", "crème brûlée"],
    "Water freezes at which temperature?": ["0 °C", "50 °C", "100 °C"],
    "Who wrote Hamlet?": ["William Shakespeare", "Charles Dickens", "Jane Austen"],
    "Which of these is a metal?": ["iron", "wood", "glass"],
    "How many days has a week?": ["seven", "five", "twelve"],
    "What is the capital of Japan?": ["Tokyo (東京)", "Kyoto (京都)", "Osaka (大阪)"],
    "Is the sun a star?": ["Yes.", "No.", "Only at night."],
}


def score(rows: Path, model: str, arguments: str, is_chat: bool) -> tuple[float, Any]:
    """The accuracy, and each choice's log-likelihood and whether it is the greedy text."""
    task = {
        "task": "facts",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(rows)}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    }
    outcome = lm_eval.simple_evaluate(model, arguments, [task], batch_size=8, device="cpu", apply_chat_template=is_chat)
    scores = [sample["filtered_resps"] for sample in outcome["samples"]["facts"]]
    return outcome["results"]["facts"]["acc,none"], np.array(scores, float)


def main(rote: str, folder: str) -> None:
    command = [rote, "serve", "-m", folder, "--device", "cpu", "--port", "0"]
    with tempfile.TemporaryDirectory() as scratch, subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        assert server.stdout
        rows = Path(scratch, "facts.jsonl")
        rows.write_text("".join(json.dumps({"question": q, "choices": c}) + "\n" for q, c in QUESTIONS.items()))
        try:
            url = server.stdout.readline().decode().strip()
            for is_chat in (False, True):
                ours = score(rows, "local-completions", f"model={folder},base_url={url}/v1/completions", is_chat)
                theirs = score(rows, "hf", f"pretrained={folder},dtype=float32", is_chat)
                difference = np.abs(ours[1] - theirs[1]).max()
                print(
                    f"chat template {is_chat}: accuracy {ours[0]:.3f} and {theirs[0]:.3f}, difference {difference:.1e}"
                )
                if not (ours[0] == theirs[0] and difference <= MAX_DIFFERENCE):
                    raise SystemExit("the scores differ")
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
