"""A loaded model, and the calls on it."""

import os
import secrets
import tempfile
import weakref
from collections import deque
from collections.abc import Generator, Iterable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from .child import LOG, Child, Record, RoteError
from .requests import RequestMaker, RowError
from .rows import SEED_LIMIT, as_flags, as_keys, as_row, derive_seed
from .values import as_picture, as_text, is_missing

ROWS_AHEAD = 8192  # Several of the largest batches, so that one slow row does not leave the GPU idle.
PROMPT_KEYWORDS = {"prompt_template", "column"}
ROW_KEYWORDS = PROMPT_KEYWORDS | {"image_column"}
OWN_KEYWORDS = ROW_KEYWORDS | {"seed", "samples", "n"}
FILE_KEYWORDS = {"output", "unordered", "limit", "shard", "dry_run", "row_keys", "prompt_template_file", "help"}


def draw(seed: Any) -> Any:
    return secrets.randbelow(SEED_LIMIT) if seed == "random" else seed


def failure(message: str, code: str = "invalid_request") -> Future[list[Record]]:
    future: Future[list[Record]] = Future()
    future.set_result([{"error": {"code": code, "message": message}}])
    return future


def metadata_keys(record: Record) -> set[str]:
    return set(record["metadata"]) if isinstance(record.get("metadata"), dict) else set()


class Engine:
    """Loads a model once. The keywords are the flags of `rote batch`, and the defaults of every call."""

    def __init__(self, model: str | os.PathLike[str] | None = None, **flags: Any) -> None:
        if unfit := flags.keys() & FILE_KEYWORDS:
            raise TypeError(f"{min(unfit)} is for files of rows; use the command `rote batch`")
        self._defaults = {"seed": 0} | as_keys({key: flags.pop(key) for key in flags.keys() & OWN_KEYWORDS})
        self._scratch = tempfile.TemporaryDirectory()
        self._flags = as_flags({"model": model} | flags, Path(self._scratch.name))
        self._start_child()
        try:
            # It refuses this row once the model is loaded, and says if that takes no pictures.
            (refusal,) = self._child.send({"prompt": "a", "images": [as_picture(b"none")]}).result()
        except BaseException:
            self.close()
            raise
        self._takes_images = "takes no images" not in refusal["error"]["message"]

    def run(self, prompt: str | list[Record] | None = None, **settings: Any) -> Record:
        """One request, from a text or messages. Raises RoteError if it fails."""
        if unfit := settings.keys() & ROW_KEYWORDS:
            raise TypeError(f"{min(unfit)} is for the rows of batch")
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
        keys = as_keys(settings)
        replaced = PROMPT_KEYWORDS if keys.keys() & PROMPT_KEYWORDS else set()
        defaults = {key: value for key, value in self._defaults.items() if key not in replaced}
        return self._answer(rows, defaults | keys, warns=True)

    def close(self) -> None:
        self._child.close("the engine is closed")
        self._scratch.cleanup()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start_child(self) -> None:
        self._child = Child(self._flags)
        weakref.finalize(self, self._child.process.kill)

    def _answer(self, rows: Iterable[Any], keys: Record, warns: bool) -> Generator[Record, None, None]:
        job_seed = draw(keys.pop("seed"))
        maker = RequestMaker(keys, self._takes_images)
        has_template = maker.template is not None
        pending: deque[tuple[Future[list[Record]], Any, Record]] = deque()
        ids: set[str] = set()
        child = self._child

        def start(row: Record, row_id: Any) -> Future[list[Record]]:
            if as_text(row_id) in ids:
                return failure(f"the id {as_text(row_id)} is taken by an earlier row", "duplicate_id")
            ids.add(as_text(row_id))
            try:
                return child.send({"seed": derive_seed(job_seed, row_id)} | maker.make(row))
            except RowError as error:
                return failure(str(error))

        def finish() -> Generator[Record, None, None]:
            records = pending[0][0].result()
            _, row_id, row = pending.popleft()
            if "error" in records[0] and "sample" not in records[0] and (samples := maker.samples_of(row)):
                records = [{"sample": sample} | records[0] for sample in range(samples)]
            for record in records:
                if unknown := keys.keys() & metadata_keys(record) - metadata_keys(row):
                    raise TypeError(f"{min(unknown)} is no setting of a request")
                record.pop("line", None)
                if warns and "error" in record:
                    LOG.warning("row %s: %s", row_id, record["error"]["message"])
                yield {"id": row_id} | record | ({"metadata": row} if has_template else {})

        try:
            for number, given in enumerate(rows, 1):
                row = as_row(given, has_template)
                row_id = number if is_missing(row.get("id")) else row["id"]
                pending.append((start(row, row_id), row_id, row))
                while pending and (pending[0][0].done() or len(pending) >= ROWS_AHEAD):
                    yield from finish()
            while pending:
                yield from finish()
        finally:
            # Rows that nobody waits for would hold up every later call.
            if any(not future.done() for future, _, _ in pending):
                child.close("rote was started again, as another call was left unfinished")
                self._start_child()
