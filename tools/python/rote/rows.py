"""From Python's keywords and rows to rote's flags and requests."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .child import Record
from .values import as_list, as_text, is_many, is_missing

SEED_LIMIT = 2**53
KEY_OF_FLAG = {"choice": "choices", "image": "images", "samples": "n", "template_arg": "template_args"}
FLAG_OF_KEY = {key: flag for flag, key in KEY_OF_FLAG.items()}


def as_keys(keywords: Mapping[str, Any]) -> Record:
    """Either name of a setting will do, and a path stands for its file, as with a flag."""
    keys = {KEY_OF_FLAG.get(name, name): value for name, value in keywords.items() if not is_missing(value)}
    for name in keys.keys() & {"schema", "tools"}:
        if isinstance(keys[name], str | os.PathLike):
            keys[name] = json.loads(Path(keys[name]).read_bytes())
    for name in keys.keys() & {"choices", "stop"}:
        keys[name] = as_list(keys[name])
    if "images" in keys:
        keys["images"] = [
            image if isinstance(image, bytes) or str(image).startswith("data:") else Path(image).read_bytes()
            for image in as_list(keys["images"])
        ]
    return keys


def as_flags(keywords: Mapping[str, Any], scratch: Path) -> list[str]:
    flags = []
    for key, value in keywords.items():
        flag = "--" + FLAG_OF_KEY.get(key, key).replace("_", "-")
        if flag in ("--schema", "--tools") and isinstance(value, dict | list):
            (scratch / key).write_text(json.dumps(value))
            value = scratch / key
        elif flag == "--template-arg" and isinstance(value, dict):
            value = [f"{name}={json.dumps(item)}" for name, item in value.items()]
        elif flag in ("--think", "--speculate") and isinstance(value, bool):
            value = "off" if not value else "on" if flag == "--think" else "auto"
        for item in [] if is_missing(value) or value is False else as_list(value):
            if is_missing(item) or isinstance(item, bytes | bytearray):
                raise TypeError(f"{key} has {item!r:.40}, which is not text")
            flags.append(flag if value is True else f"{flag}={item}")
    return flags


def as_row(given: Any, has_template: bool) -> Record:
    if hasattr(given, "keys"):
        return {str(key): value for key, value in dict(given).items()}
    if hasattr(given, "_asdict"):
        return dict(given._asdict())
    if has_template and is_many(given):
        raise TypeError(f"a row is a {type(given).__name__}, whose cells have no names; give texts or dicts")
    return {"text" if has_template else "messages" if isinstance(given, list) else "prompt": given}


def derive_seed(job_seed: int, row_id: Any) -> int:
    """What `rote batch` gives that row of a file. The child cannot, as it numbers the rows of all calls as one."""
    return int.from_bytes(hashlib.sha256(f"{job_seed}:{as_text(row_id)}".encode()).digest()[:8], "big") % SEED_LIMIT
