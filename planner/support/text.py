"""Text and YAML files as people and spreadsheets save them."""

import codecs
import json
import logging
import re
from pathlib import Path
from typing import Any

import yaml

from planner.support.errors import InputError

MAX_TEXT_BYTES = 256 << 20
_CODE_FENCE = re.compile(r"^```.*", re.MULTILINE)
_TITLE = re.compile(r"(\s*)(\w[^:=\n]*)(?=\n\s*\S)")

log = logging.getLogger(__name__)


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


class _Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """Refuses a repeated key, of which PyYAML would keep the last without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[str, Any]:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def read_yaml(path: Path) -> Any:
    """Every scalar stays text, so that a token such as 1e00123456789012 is not taken for a number."""
    text = _CODE_FENCE.sub("", read_text(path)).replace(":\N{NO-BREAK SPACE}", ": ")
    if title := _TITLE.match(text):
        log.warning("%s: left out %r, which is taken for a title.", path, title[2])
        text = title[1] + text[title.end() :]
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f", at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise InputError(f"{path}: not valid YAML ({error.problem}{place}).") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML ({' '.join(str(error).split())}).") from error


def by_lower_case_key(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """For a file whose keys are all known, so that their case means nothing."""
    lowered = {key.lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise InputError(f"{path}: a key is given twice, in upper and in lower case. Keep one.")
    return lowered
