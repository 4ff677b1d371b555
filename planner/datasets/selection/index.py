"""A stored index of every log's frames, so that choosing scenarios does not open the logs again."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from planner.datasets.dataset import Dataset, Frames, Log
from planner.datasets.marks import Marks, marks_text
from planner.scene.lane_map import is_own_map
from planner.scene.ragged import offsets_of
from planner.support.arrays import flatten, map_arrays, save_arrays, unflatten
from planner.support.errors import InputError, describe, some_of
from planner.support.files import derived_dir
from planner.support.fingerprint import fingerprint
from planner.support.hashing import LARGE_FILE_BYTES, bytes_to_hash, file_digest, file_stamp, short_hash
from planner.support.progress import progress
from planner.support.workers import Workers

_LOGS_A_PAGE = 64
_BYTES_WORTH_WORKERS = 200 << 20


class Rows(NamedTuple):
    """The frames of some logs, log after log and, within a log, ego after ego."""

    offsets: np.ndarray  # int64 [egos + 1]
    log: np.ndarray  # int64 [egos], into the page's logs
    ego: np.ndarray  # int64 [egos]
    token: np.ndarray  # uint64 [frames]
    time_us: np.ndarray  # int64 [frames]
    tag_set: np.ndarray  # int32 [frames], into the page's tag sets
    has_goal: np.ndarray  # bool [frames]
    depth: np.ndarray  # int16 [frames]
    is_logged: np.ndarray  # bool [frames]


class Entry(NamedTuple):
    """An indexed log."""

    log: Log
    map_name: str
    digest: str  # of its files' content; empty for large ones, until `with_digests` has read them


@dataclass(frozen=True)
class Page:
    rows: Rows
    entries: list[Entry | None]  # None for a log that is not wanted, or has changed since
    tag_sets: list[list[str]]
    marks: Marks  # of its entries


class Index(NamedTuple):
    pages: list[Page]
    failures: dict[str, str]  # why each unreadable log is so

    @property
    def marks(self) -> Marks:
        return {name: text for page in self.pages for name, text in page.marks.items()}

    def of(self, names: Set[str]) -> "Index":
        """For some of its logs, of which one at least must be readable."""
        pages = [
            replace(
                page, entries=[entry if entry and entry.log.name in names else None for entry in page.entries]
            )
            for page in self.pages
            if not names.isdisjoint(page.marks)
        ]
        failures = {name: cause for name, cause in self.failures.items() if name in names}
        if not pages:
            raise InputError(f"No log could be read. {some_of(failures.values(), 3)}")
        return Index(pages, failures)


def load_index(dataset: Dataset, logs: Sequence[Log], workers: Workers) -> Index:
    """Pages that cover `logs`, indexing those that are new or changed."""
    failures: dict[str, str] = {}
    pending: dict[str, Log] = {}
    for log in logs:
        try:
            pending[_identity(dataset, log)] = log
        except InputError as error:
            failures[log.name] = str(error)
    folder = _folder(dataset)
    pages = []
    for path in sorted(folder.glob("*.npz")) if folder else []:
        try:
            arrays, header = map_arrays(path, verify=True)
            pages.append(_claim(unflatten(Rows, arrays, "rows"), header, pending))
        except (LookupError, TypeError, ValueError):  # damaged, so its logs are indexed again
            with contextlib.suppress(OSError):
                path.unlink()

    new = list(pending.values())
    if sum(file_stamp(path)[0] for path in {log.path for log in new}) < _BYTES_WORTH_WORKERS:
        workers = Workers(1)
    size = max(1, min(_LOGS_A_PAGE, math.ceil(len(new) / workers.size)))
    groups = [new[start : start + size] for start in range(0, len(new), size)]
    with progress("Indexing logs", len(new)) as advance:
        for group, result in workers.run(partial(_index, dataset), groups):
            advance(len(group))
            if isinstance(result, Exception):
                failures |= {log.name: describe(result, log.path) for log in group}
                continue
            rows, header, unreadable = result
            failures |= unreadable
            pages.append(_claim(_stored(folder, rows, header), header, pending))
    return Index(pages, failures).of({log.name for log in logs})


def with_digests(dataset: Dataset, entries: Iterable[Entry], workers: Workers) -> dict[str, Entry]:
    """By log name, those that lacked their digest. Only a log that is used is worth reading through."""
    lacking = {entry.log.name: entry for entry in entries if not entry.digest}
    in_file = defaultdict(list)
    for entry in lacking.values():
        in_file[entry.log.path].append(entry.log)
    unread = {path: size for path in in_file if (size := bytes_to_hash(path))}
    if sum(unread.values()) < _BYTES_WORTH_WORKERS:
        workers = Workers(1)
    digests = _digests(dataset, [log for path in in_file if path not in unread for log in in_file[path]])
    with progress("Hashing logs", len(unread)) as advance:
        for _, result in workers.run(partial(_digests, dataset), [in_file[path] for path in unread]):
            if isinstance(result, Exception):
                raise result
            digests |= result
            advance(1)
    return {name: entry._replace(digest=digests[name]) for name, entry in lacking.items()}


def _digests(dataset: Dataset, logs: list[Log]) -> dict[str, str]:
    return {log.name: dataset.digest(log) for log in logs}


def map_digests(dataset: Dataset, entries: Iterable[Entry]) -> dict[str, str | InputError | None]:
    """By map name, what its content comes to, or why it cannot be found. Without maps, that is None."""
    digests: dict[str, str | InputError | None] = {}
    first: dict[str, tuple[list[Path], str]] = {}
    digest_of = cache(file_digest)
    for log, name, digest in dict.fromkeys(entries):
        if not dataset.has_maps:
            digests[name] = None
            continue
        try:
            files = dataset.map_files(log, name)
            is_in_digest = is_own_map(name, log.name) and set(files) <= set(dataset.files(log))
            digests[name] = found = digest if is_in_digest else "".join(map(digest_of, files))
        except InputError as error:
            digests[name] = error
            continue
        if not is_in_digest and (other := first.setdefault(name, (files, found)))[1] != found:
            raise InputError(
                f"{some_of(other[0])} and {some_of(files)} are different maps, and both are called {name}."
            )
    return digests


def _identity(dataset: Dataset, log: Log) -> str:
    return f"{log.path}{log.name}{[file_stamp(path) for path in dataset.files(log)]}"


def _folder(dataset: Dataset) -> Path | None:
    root = derived_dir("indexes")
    code = dataset.code_of("frames", "marks"), dataset.settings_code(), fingerprint(_index)
    return root and root / short_hash(
        code, type(dataset).__name__, list(map(str, dataset.roots)), dataset.index_settings
    )


def _claim(rows: Rows, header: Any, pending: dict[str, Log]) -> Page:
    """A page whose entries are the pending logs that it covers. Those are no longer pending."""
    entries = [
        Entry(pending.pop(identity), map_name, digest) if identity in pending else None
        for identity, map_name, digest, _ in header["logs"]
    ]
    marks = {entry.log.name: row[-1] for entry, row in zip(entries, header["logs"], strict=True) if entry}
    return Page(rows, entries, header["tag_sets"], marks)


def _stored(folder: Path | None, rows: Rows, header: Any) -> Rows:
    """The same rows mapped from disk where that is possible, so that memory does not grow with the logs."""
    if folder is not None and header["logs"]:
        path = folder / f"{short_hash(header['logs'])}.npz"
        with contextlib.suppress(OSError):
            save_arrays(path, flatten(rows, "rows"), header)
            return unflatten(Rows, map_arrays(path)[0], "rows")
    return rows


def _index(dataset: Dataset, logs: list[Log]) -> tuple[Rows, Any, dict[str, str]]:
    listed, tables, failures = [], [], {}
    for log in logs:
        try:
            identity, frames = _identity(dataset, log), dataset.frames(log)
            is_large = not log.part and file_stamp(log.path)[0] > LARGE_FILE_BYTES
            digest, marks = "" if is_large else dataset.digest(log), dataset.marks(log, frames)
            if digest:  # an unchanged file stays the same log, though its reader may come to give other poses
                marks = np.append(marks, np.uint64(int(short_hash(log.name, digest), 16)))
            listed.append((identity, frames.map_name, digest, marks_text(marks)))
            tables.append(frames)
        except Exception as error:
            failures[log.name] = describe(error, log.path)
    tag_sets: dict[tuple[str, ...], int] = {}
    ego_counts = [np.unique(frames.ego, return_counts=True) for frames in tables]

    def joined(parts: list[np.ndarray], dtype: type) -> np.ndarray:
        return np.concatenate([np.empty(0, dtype), *(part.astype(dtype) for part in parts)])

    rows = Rows(
        offsets_of(joined([counts for _, counts in ego_counts], np.int64)),
        joined([np.full(len(egos), log) for log, (egos, _) in enumerate(ego_counts)], np.int64),
        joined([egos for egos, _ in ego_counts], np.int64),
        joined([frames.token for frames in tables], np.uint64),
        joined([frames.time_us for frames in tables], np.int64),
        joined([_tag_set_of_frames(frames, tag_sets) for frames in tables], np.int32),
        joined([frames.has_goal for frames in tables], bool),
        joined([frames.depth for frames in tables], np.int16),
        joined([np.ones(len(one.token)) if one.is_logged is None else one.is_logged for one in tables], bool),
    )
    return rows, {"logs": listed, "tag_sets": [list(names) for names in tag_sets]}, failures


def _tag_set_of_frames(frames: Frames, tag_sets: dict[tuple[str, ...], int]) -> np.ndarray:
    """Numbers each frame's set of tags, adding sets not seen before to `tag_sets`."""
    names = sorted(frames.tags)
    tagged = np.zeros((len(frames.token), len(names) + 1), bool)
    for column, name in enumerate(names):
        tagged[frames.tags[name], column] = True
    _, first, inverse = np.unique(tagged.view(f"V{len(names) + 1}"), return_index=True, return_inverse=True)
    sets = [tuple(names[column] for column in np.flatnonzero(tagged[row])) for row in first]
    return np.array([tag_sets.setdefault(tags, len(tag_sets)) for tags in sets], np.int32)[inverse.ravel()]
