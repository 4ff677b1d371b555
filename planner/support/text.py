"""Text and YAML files as people and spreadsheets save them."""

import codecs
import json
from pathlib import Path
from typing import Any

import yaml

from planner.support.errors import InputError

MAX_TEXT_BYTES = 256 << 20


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark, else Windows-1252; lines end in a line feed."""
    path = path.expanduser()
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path}: larger than the limit of {max_bytes >> 20} MB for this kind of file.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: not a text file.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_json_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> Any:
    """JSON that is not ours, and may have been through an editor."""
    text = read_text(path, max_bytes)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}).") from error


def read_yaml(path: Path) -> Any:
    """Every scalar stays text, so that a token such as 1e00123456789012 is not taken for a number."""
    try:
        return yaml.load(read_text(path), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML ({' '.join(str(error).split())}).") from error
