"""The scenarios in some shards, and which of them are windows of one drive. A shard is read through once."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from planner.datasets.dataset import Log
from planner.datasets.find_files import find_files, name_left_out
from planner.datasets.layout import HELD_OUT_ORDER, most_held_out, side_of
from planner.datasets.marks import drive_names
from planner.datasets.waymo.messages import HEADING, VALID, X, Y, Z, parse, states_of
from planner.datasets.waymo.tfrecord import Place, records
from planner.scene.ragged import Ragged, offsets_of
from planner.support.arrays import flatten, map_arrays, save_arrays, unflatten
from planner.support.errors import InputError, describe, some_of
from planner.support.files import derived_dir
from planner.support.fingerprint import fingerprint
from planner.support.hashing import file_stamp, short_hash
from planner.support.progress import progress
from planner.support.workers import Workers

PATTERN = "*.tfrecord*"

_SPLIT = re.compile(r"(?:uncompressed_scenario_)?(training|validation|testing)(_\w+)?")
_SIDES = {"training": "train", "validation": "val", "testing": "test"}
_SHARED_STEPS = 10  # windows that share so many poses of the recording car are sure to share a mark
_BYTES_WORTH_WORKERS = 1 << 30
_FILES_A_TASK = 64  # at most; the lidar data has a small file for each scenario
# What else the download holds.
_EXAMPLES = "tf.Example records, and not the Scenario records that Waymo gives in its folder `scenario`"
_SENSORS = "lidar or camera data, and not the tracks that Waymo gives in its folder `scenario`"


class Listing(NamedTuple):
    """A row a record."""

    id: np.ndarray  # str; empty for one that cannot be read
    place: np.ndarray  # int64 [records, 3]
    marks: Ragged  # hashes that overlapping windows share: one of the map, then some of poses


def find_scenarios(roots: Sequence[Path], workers: Workers) -> tuple[list[Log], dict[str, str]]:
    """A log for each record, and by name what is wrong with those that cannot be read."""
    found, marks, faults, others = [], [], {}, defaultdict(list)
    for path, (listing, header) in _listings(find_files(roots, PATTERN), workers).items():
        if header["holds"]:
            others[header["holds"]].append(path)
            continue
        side = _side(path, roots)
        for index, (name, place) in enumerate(zip(listing.id.tolist(), listing.place.tolist(), strict=True)):
            if not name:
                name = f"{path.parent.name}/{path.name}#{index}"
                faults[name] = f"{path}: {header['faults'][str(index)]}."
            found.append((name, path, side, tuple(place)))
        marks.append(listing.marks)
    for holds, paths in others.items():
        if not found:
            raise InputError(f"data.root: {some_of(paths, 3)} holds {holds}.")
        name_left_out(paths, f"they hold {holds}")
    offsets = offsets_of(np.concatenate([np.diff(part.offsets) for part in marks]))
    # Windows of a drive mostly have one map, whose mark is the first.
    groups = drive_names(Ragged(offsets, np.concatenate([part.values for part in marks])))
    logs = [Log(*log[:3], group, log[3]) for log, group in zip(found, groups, strict=True)]
    return _once_each(logs, faults), faults


def _side(path: Path, roots: Sequence[Path]) -> str | None:
    names = path.name.partition(".")[0], path.parent.name
    named = (_SPLIT.fullmatch(name.lower()) for name in names)
    return most_held_out(side_of(path, roots), *(_SIDES[match[1]] for match in named if match))


def _listings(paths: list[Path], workers: Workers) -> dict[Path, tuple[Listing, Any]]:
    """The stored ones, and new ones that the workers make."""
    code = fingerprint(_list)
    listings = {path: stored for path in paths if (stored := _stored(path, code))}
    new = [path for path in paths if path not in listings]
    if sum(path.stat().st_size for path in new if path.exists()) < _BYTES_WORTH_WORKERS:
        workers = Workers(1)
    size = min(len(new) // (_FILES_A_TASK * workers.size) + 1, _FILES_A_TASK)
    groups = [new[start : start + size] for start in range(0, len(new), size)]
    with progress("Listing shards", len(new)) as advance:
        for group, made in workers.run(partial(_list_and_store, code), groups):
            if isinstance(made, Exception):
                made = [_listing([f"cannot be read ({describe(made)})"])] * len(group)
            listings |= zip(group, made, strict=True)
            advance(len(group))
    return {path: listings[path] for path in paths}


def _file_of(path: Path, code: str) -> Path | None:
    with suppress(InputError):
        if folder := derived_dir("indexes"):
            return folder / "waymo" / f"{short_hash(code, str(path.resolve()), file_stamp(path))}.npz"
    return None


def _stored(path: Path, code: str) -> tuple[Listing, Any] | None:
    with suppress(InputError, KeyError):
        if file := _file_of(path, code):
            arrays, header = map_arrays(file, verify=True)
            return unflatten(Listing, arrays, "records"), header
    return None


def _list_and_store(code: str, paths: list[Path]) -> list[tuple[Listing, Any]]:
    made = []
    for path in paths:
        file = _file_of(path, code)  # before it is read, so that a change meanwhile is noticed
        try:
            listing, header = _list(path)
        except OSError as error:
            (listing, header), file = _listing([f"cannot be read ({error.strerror})"]), None
        if file:
            with suppress(OSError):
                save_arrays(file, flatten(listing, "records"), header)
        made.append((listing, header))
    return made


def _list(path: Path) -> tuple[Listing, Any]:
    rows: list[Any] = []
    for index, record in enumerate(records(path)):
        if isinstance(record, str):
            rows.append(f"record {index} {record}")
        elif _is_example(record[1]):
            if not rows:
                return _listing([], _EXAMPLES)
            rows.append(f"record {index} is a tf.Example, not a Scenario")
        elif (outline := parse("Outline", record[1])) and outline.id and outline.tracks:
            rows.append((outline.id.decode(errors="replace")[:100], record[0], _marks(outline)))
        elif outline and (outline.lidar or outline.cameras) and not rows:
            return _listing([], _SENSORS)
        else:
            rows.append(f"record {index} is no Scenario with an id and tracks")
    return _listing(rows or ["empty, compressed, or not a TFRecord file"])


def _listing(rows: list[Any], holds: str = "") -> tuple[Listing, Any]:
    """From each record's id, place and marks, or its fault. A file of another form `holds` something else."""
    faults = {str(index): row for index, row in enumerate(rows) if isinstance(row, str)}
    rows = [("", (0, 0, 0), []) if isinstance(row, str) else row for row in rows]
    ids, places = np.array([row[0] for row in rows], str), np.array([row[1] for row in rows], np.int64)
    listing = Listing(ids, places.reshape(-1, 3), Ragged.from_rows([row[2] for row in rows]))
    return listing, {"faults": faults, "holds": holds}


def _is_example(data: bytes) -> bool:
    example = parse("Example", data) if data.startswith(b"\n") else None
    return bool(example and example.features.entries and example.features.entries[0].name)


def _marks(outline: Any) -> list[int]:
    has_car = 0 <= outline.recording_car < len(outline.tracks)
    car = parse("Track", outline.tracks[outline.recording_car]) if has_car else None
    states = states_of([car] if car else [])
    poses = states[states[:, VALID] != 0][:, [X, Y, Z, HEADING]]
    with np.errstate(over="ignore"):  # rounded, as converters do
        halves = poses.astype(np.float32, order="C").view(np.uint64)
    hashes = (_mixed(_mixed(halves[:, 0]) + halves[:, 1]) >> np.uint64(1)).tolist()
    starts = range(max(len(hashes) - _SHARED_STEPS + 1, 1) if hashes else 0)
    least = sorted({min(hashes[start : start + _SHARED_STEPS]) for start in starts})
    if not (outline.features and car):
        return least
    return [int(short_hash(car.id, sum(map(google_crc32c.value, outline.features))), 16) >> 1, *least]


def _mixed(values: np.ndarray) -> np.ndarray:
    values = values * np.uint64(0x9E3779B97F4A7C15)
    return values ^ (values >> np.uint64(29))


def _once_each(logs: list[Log], faults: dict[str, str]) -> list[Log]:
    """Waymo's interactive splits repeat scenarios of the others, with other tracks to predict."""
    kept: dict[str, Log] = {}
    copies = []
    for index, log in enumerate(logs):
        if (other := kept.setdefault(log.name, log)) is log:
            continue
        if other.group == log.group:
            kept[log.name] = max(
                other, log, key=lambda one: (HELD_OUT_ORDER.index(one.split), Place(*one.part).size)
            )
            copies.append(log.name)
        else:
            name, start = f"{log.name}#{index}", Place(*log.part).start
            faults[name] = (
                f"{log.path}: the record at byte {start:,} has the id of another drive, in {other.path}."
            )
            logs[index] = kept[name] = replace(log, name=name)
    name_left_out(copies, "they repeat other scenarios")
    return [log for log in logs if kept[log.name] is log]
