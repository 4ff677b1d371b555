"""Text and YAML files as people and spreadsheets save them."""

import json
import re
from pathlib import Path
from typing import Any

import charset_normalizer
import yaml

from planner.support.errors import InputError

MAX_TEXT_BYTES = 256 << 20
# The first of these that fits. Our files are names and numbers, which the library's tests for prose misjudge.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_DEEPEST_YAML = 50
# Aliases may make a file this many times as long, or that many times this length if it is shorter.
_ALIAS_GROWTH, _SHORT_YAML = 10, 2000


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """UTF-8, UTF-16 or UTF-32 with a byte-order mark, or Windows-1252; lines end in a line feed."""
    path = path.expanduser()
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path}: larger than the limit of {max_bytes >> 20} MB for this kind of file.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    decoded = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=1, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise InputError(f"{path}: not a text file, or in an encoding that is not read. Save it as UTF-8.")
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


def yaml_text(path: Path) -> str:
    """Text that is pasted from a web page may have a no-break space after its colons."""
    return read_text(path).replace(":\N{NO-BREAK SPACE}", ": ")


def read_yaml(path: Path) -> Any:
    """Every scalar stays text, so that a token such as 1e00123456789012 is not taken for a number."""
    text = yaml_text(path)
    try:
        _check_structure(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark if "simple key" in (error.context or "") else error.problem_mark
        place = f", at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise InputError(f"{path}: not valid YAML ({error.problem}{place}).") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML ({' '.join(str(error).split())}).") from error


def _check_structure(text: str) -> None:
    """Refuses, before anything is built, stray text and what would take unbounded time, memory or stack."""
    size, limit = 0, _ALIAS_GROWTH * max(len(text), _SHORT_YAML)
    sizes: dict[str | None, int] = {}  # by anchor
    opened: list[tuple[str | None, int]] = []  # each list or mapping's anchor, and the size before it
    event: Any = None
    try:
        for event in yaml.parse(text, _Loader):
            size += 1
            if isinstance(event, yaml.ScalarEvent):
                size += len(event.value)
                sizes[event.anchor] = len(event.value)
                if event.value and not opened:
                    raise _stray_line(text, event)
            elif isinstance(event, yaml.AliasEvent):
                size += sizes.get(event.anchor, 0)
            elif isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, size))
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = opened.pop()
                sizes[anchor] = size - before
            if size > limit or len(opened) > _DEEPEST_YAML:
                problem = "its aliases repeat too much" if size > limit else "it is nested too deeply"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
    except yaml.scanner.ScannerError as error:
        # A line with no colon runs on into the next, which would get the blame.
        is_text = isinstance(event, yaml.ScalarEvent) and not event.style
        if is_text and event.start_mark.line < event.end_mark.line and _starts_its_line(text, event):
            raise _stray_line(text, event) from error
        raise


def _starts_its_line(text: str, event: Any) -> bool:
    start = event.start_mark
    return not text[start.index - start.column : start.index].strip()


def _stray_line(text: str, event: Any) -> yaml.MarkedYAMLError:
    line = text[event.start_mark.index :].partition("\n")[0][:80]
    problem = f"{line!r} is neither 'key: value', '- item' nor a '# comment'"
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def by_lower_case_key(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """For a file whose keys are all known, so that their case means nothing."""
    lowered = {key.lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise InputError(f"{path}: a key is given twice, in upper and in lower case. Keep one.")
    return lowered


def natural_order(text: str) -> list[tuple[str, int]]:
    """A sort key by which run 2 comes before run 10."""
    return [(words.casefold(), int(digits or -1)) for words, digits in re.findall(r"(\D*)(\d{0,18})", text)]
