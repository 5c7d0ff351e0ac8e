"""From the values of Python, NumPy and pandas to JSON and text."""

import base64
import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any


def is_missing(value: Any) -> bool:
    """None, NaN, and pandas's NaT and NA, which is neither equal nor unequal to itself."""
    return value is None or (not isinstance(value, Collection) and str(value == value) != "True")


def is_many(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes | bytearray | Mapping)


def as_json(value: Any) -> Any:
    """For what JSON has no type for. What is missing, and bytes, become no string, so that they never pass for text."""
    if is_missing(value):
        return None
    if isinstance(value, bytes | bytearray):
        return {"bytes": base64.b64encode(value).decode()}
    if getattr(value, "ndim", None) == 0:
        kind = getattr(value.dtype, "kind", None)  # PyTorch's types have none.
        return float(str(value)) if kind == "f" else str(value) if kind in ("m", "M") else value.item()
    if isinstance(value, set | frozenset):
        return sorted(value)  # Its own order changes from run to run.
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Collection) else str(value)


def as_picture(value: Any) -> Any:
    is_bytes = isinstance(value, bytes | bytearray)
    return "data:image/*;base64," + base64.b64encode(value).decode() if is_bytes else value


def as_list(value: Any) -> list[Any]:
    if isinstance(value, Iterator):
        return list(value)
    return list(as_json(value)) if is_many(value) else [value]


def as_text(value: Any) -> str:
    text = json.dumps(value, default=as_json, ensure_ascii=False, separators=(",", ":"))
    return str(json.loads(text)) if text.startswith('"') else text
