"""Hashes that do not depend on key order or line endings."""

import hashlib
import json
from pathlib import Path
from typing import Any

from nofluke.formats.text import reading

canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=str).encode


def digest(value: Any) -> str:
    return "sha256:" + hashlib.sha256(canonical_json(value).encode()).hexdigest()


def short_digest(value: Any) -> str:
    return digest(value).removeprefix("sha256:")[:16]


def file_digest(path: Path) -> str:
    with reading(path):
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
