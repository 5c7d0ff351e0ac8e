"""A loaded model, and the calls on it."""

import os
import secrets
import tempfile
from collections import deque
from collections.abc import Generator, Iterable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from .child import LOG, Child, Record, RoteError
from .rows import SEED_LIMIT, as_flags, as_keys, as_text, derive_seed, fill, is_missing

ROWS_AHEAD = 8192  # Several of the largest batches, so that one slow row does not leave the GPU idle.
ROW_KEYWORDS = {"prompt_template", "column", "image_column"}
OWN_KEYWORDS = ROW_KEYWORDS | {"seed", "samples", "n"}
FILE_KEYWORDS = {"output", "unordered", "limit", "shard", "dry_run", "row_keys", "prompt_template_file", "help"}


def draw(seed: Any) -> Any:
    return secrets.randbelow(SEED_LIMIT) if seed == "random" else seed


def failure(message: str, code: str = "invalid_request") -> Future[list[Record]]:
    future: Future[list[Record]] = Future()
    future.set_result([{"error": {"code": code, "message": message}}])
    return future


class Engine:
    """Loads a model once. The keywords are the flags of `rote batch`, and the defaults of every call."""

    def __init__(self, model: str | os.PathLike[str] | None = None, **flags: Any) -> None:
        if unfit := flags.keys() & FILE_KEYWORDS:
            raise TypeError(f"{min(unfit)} is for files of rows; use the command `rote batch`")
        self._defaults = {"seed": 0} | as_keys({key: flags.pop(key) for key in flags.keys() & OWN_KEYWORDS})
        self._scratch = tempfile.TemporaryDirectory()
        self._flags = as_flags({"model": model} | flags, Path(self._scratch.name))
        self._child = Child(self._flags)
        try:
            self._child.send({}).result()  # It refuses this row once the model is loaded.
        except BaseException:
            self.close()
            raise

    def run(self, prompt: str | list[Record] | None = None, **settings: Any) -> Record:
        """One request, from a text or messages. Raises RoteError if it fails."""
        keys = self._defaults | as_keys(settings)
        if keys.pop("n", 1) != 1:
            raise TypeError("run gives one answer; use batch for samples")
        row = {"seed": draw(keys["seed"]), "prompt" if isinstance(prompt, str) else "messages": prompt}
        (record,) = self._answer([row], {key: keys[key] for key in keys.keys() - ROW_KEYWORDS}, warns=False)
        del record["id"]
        if "error" in record:
            raise RoteError(record["error"]["message"], record)
        return record

    def batch(self, rows: Iterable[str | Mapping[str, Any]], **settings: Any) -> Generator[Record, None, None]:
        """The records of `rote batch`, in order. A row that fails has `error`, and is logged."""
        if isinstance(rows, str | Mapping) or hasattr(rows, "columns"):
            raise TypeError('rows must be a list of texts or dicts, such as frame.to_dict("records")')
        return self._answer(rows, self._defaults | as_keys(settings), warns=True)

    def close(self) -> None:
        self._child.close()
        self._scratch.cleanup()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, rows: Iterable[Any], keys: Record, warns: bool) -> Generator[Record, None, None]:
        job_seed, column, image_column = (
            draw(keys.pop("seed")),
            keys.pop("column", None),
            keys.pop("image_column", None),
        )
        template = keys.pop("prompt_template", None if column is None else f"{{{column}}}")
        pending: deque[tuple[Future[list[Record]], Record, Record]] = deque()
        ids: set[str] = set()
        child = self._child

        def start(row: Record, row_id: Any) -> Future[list[Record]]:
            if as_text(row_id) in ids:
                return failure(f"the id {as_text(row_id)} is taken by an earlier row", "duplicate_id")
            ids.add(as_text(row_id))
            try:
                request = row if template is None else {"prompt": fill(template, row)}
            except KeyError as missing:
                return failure(f"the row has no {missing} for its prompt")
            own = {key: value for key, value in request.items() if key != "id" and not is_missing(value)}
            if image_column != "" and not is_missing(image := row.get(image_column or "image")):
                if isinstance(image, dict):  # As Hugging Face's datasets keep a picture in Parquet.
                    image = image.get("bytes") or image.get("path") or image
                own["images" if image_column else "image"] = [image] if image_column else image
            return child.send({"seed": derive_seed(job_seed, row_id)} | keys | own)

        def finish() -> Generator[Record, None, None]:
            records = pending[0][0].result()
            _, head, tail = pending.popleft()
            for record in records:
                if isinstance(record.get("metadata"), dict) and (unknown := keys.keys() & record["metadata"].keys()):
                    raise TypeError(f"{min(unknown)} is no setting of a request")
                record.pop("line", None)
                if warns and "error" in record:
                    LOG.warning("row %s: %s", head["id"], record["error"]["message"])
                yield head | record | head | tail

        try:
            for number, given in enumerate(rows, 1):
                row = {"prompt" if template is None else "text": given} if isinstance(given, str) else dict(given)
                row_id = number if is_missing(row.get("id")) else row["id"]
                pending.append((start(row, row_id), {"id": row_id}, {} if template is None else {"metadata": row}))
                while pending and (pending[0][0].done() or len(pending) >= ROWS_AHEAD):
                    yield from finish()
            while pending:
                yield from finish()
        finally:
            # Rows that nobody waits for would hold up every later call.
            if any(not future.done() for future, _, _ in pending):
                child.close()
                self._child = Child(self._flags)
