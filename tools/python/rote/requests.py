"""Makes a row's request, as `rote batch` does with --prompt-template and --image-column."""

import mimetypes
import os
import re
from typing import Any

from .child import Record
from .values import as_list, as_picture, as_text, is_missing

MOST_SAMPLES = 65536
REQUEST_KEYS = {"prompt", "prompt_token_ids", "messages", "images", "metadata"}
TEMPLATE_PART = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")


class RowError(Exception):
    """It fails one row, not the call."""


def fill(template: str, row: Record) -> str:
    def replace(match: re.Match[str]) -> str:
        if match[0] in ("{", "}"):
            raise ValueError(f"prompt_template has a stray {match[0]}; write {{name}} for a key, or double the brace")
        if match[1] is None:
            return match[0][0]
        name = match[1].strip()
        if is_missing(value := row.get(name)):
            raise RowError(f"the row has no {name!r} for its prompt")
        if isinstance(value, bytes | bytearray):
            raise RowError(f"{name!r} is bytes; decode it for the prompt")
        return as_text(value)

    return TEMPLATE_PART.sub(replace, template)


def pictures_in(cell: Any) -> list[Any]:
    if isinstance(cell, dict):  # As Hugging Face's datasets keep a picture in Parquet.
        return [cell.get("bytes") or cell.get("path") or cell]
    if isinstance(cell, list | tuple) or getattr(cell, "dtype", None) == "O":
        return [picture for item in cell for picture in pictures_in(item)]
    return [] if is_missing(cell) or (isinstance(cell, str) and not cell) else [cell]


def is_picture(value: Any) -> bool:
    if not isinstance(value, str | os.PathLike):
        return isinstance(value, bytes | bytearray)
    name = str(value)
    return name.startswith("data:image/") or (os.path.isfile(name) and "image/" in str(mimetypes.guess_type(name)[0]))


class RequestMaker:
    def __init__(self, keys: Record, takes_images: bool) -> None:
        """`keys` are the call's settings, and how its rows become prompts."""
        self.keys, self.takes_images = dict(keys), takes_images
        column, self.image_column = self.keys.pop("column", None), self.keys.pop("image_column", None)
        if column is not None and "prompt_template" in keys:
            raise TypeError("give column or prompt_template, not both")
        self.template: str | None = self.keys.pop("prompt_template", None if column is None else f"{{{column}}}")

    def make(self, row: Record) -> Record:
        pictures = self.pictures_of(row)
        if self.template is None:
            own = {key: value for key, value in row.items() if key != "id"}
            if "custom_id" in own and not own.keys() & {"prompt", "messages", "prompt_token_ids"}:
                raise RowError("OpenAI's Batch format is for the command `rote batch`")
        elif pictures or any(TEMPLATE_PART.findall(self.template)):
            own = {"prompt": fill(self.template, row)}
        else:
            raise RowError("prompt_template has no {name} and the row has no image, so all prompts would be the same")
        request = self.keys | {key: value for key, value in own.items() if not is_missing(value)}
        if pictures and "images" in (self.keys if self.image_column == "images" else request):
            raise RowError(f"the request has both images and {self.image_column or 'image'}; remove one")
        if self.samples_of(row) is None and "n" not in own:
            request.pop("n", None)
        if pictures or "images" in request:
            request["images"] = [as_picture(picture) for picture in pictures or as_list(request["images"])]
        return request

    def samples_of(self, row: Record) -> Any:
        """How many records the row gets if it fails, or None for one that is not numbered."""
        if self.template is None and isinstance(row.get("n"), int) and 0 < row["n"] <= MOST_SAMPLES:
            return row["n"]
        return None if self.template is None and not is_missing(row.get("continuation")) else self.keys.get("n")

    def pictures_of(self, row: Record) -> list[Any]:
        if self.image_column and self.image_column not in row:
            raise RowError(f"the row has no {self.image_column!r} for its image")
        is_data = self.template is not None and not self.takes_images and not self.image_column
        if self.image_column == "" or is_data:
            return []
        pictures = pictures_in(row.get(self.image_column or "image"))
        data = {name: cell for name, cell in row.items() if self.template is not None or name not in REQUEST_KEYS}
        has_pictures = pictures or "images" in self.keys or ("images" not in data and pictures_in(row.get("images")))
        for name, cell in data.items():
            # An answer without its picture would be invented.
            if self.takes_images and not has_pictures and any(map(is_picture, pictures_in(cell))):
                raise RowError(
                    f"{name!r} has pictures that the model is not given; pass image_column={name!r}, "
                    "or image_column='' if it is only data"
                )
        return pictures
