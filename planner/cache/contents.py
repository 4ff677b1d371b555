"""The samples of some shards as one table, which takes memory for each drive and none for each sample."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Set
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from planner.cache.folder import Manifest
from planner.cache.shard import SampleRows, Shard
from planner.scene.ragged import find_sorted, offsets_of

_ROWS_AT_ONCE = 1 << 16
_DRIVE, _SHARD, _PIECE, _FIRST, _COUNT = range(5)  # of a run: consecutive rows of one piece


class Contents:
    """It is ordered by log, ego and time, whichever shard holds a sample.

    Samples of a log that has changed since are left out, and so are repeats.
    """

    def __init__(self, folder: Path, shards: Mapping[str, Shard], manifest: Manifest) -> None:
        self.folder, self.shard_names, self._shards = folder, list(shards), dict(enumerate(shards.values()))
        self.sides, self.marks, self._kinds = manifest.sides, manifest.marks, manifest.datasets
        pieces = defaultdict(list)
        for index, shard in self._shards.items():
            for piece, origin in enumerate(shard.origins):
                if manifest.sources.get(origin.log_name) == origin.source:
                    pieces[origin.log_name, origin.ego].append((index, piece))
        self.drives = sorted(pieces)
        live = [self._shards[index].origins[piece] for drive in self.drives for index, piece in pieces[drive]]
        self.log_splits = {origin.log_name: origin.split for origin in live}
        self.groups = {origin.log_name: origin.group for origin in live if origin.group}
        self._steps_s = {origin.log_name: origin.step_s for origin in live}
        self.is_whole = all(origin.is_whole for origin in live)
        self.has_whole_maps = all(shard.version > 1 for shard in shards.values())
        self.map_files = {origin.map_file for origin in live if origin.map_file}
        self.type_names = sorted({name for shard in shards.values() for name in shard.type_names})
        runs = (value for drive, key in enumerate(self.drives) for value in self._runs_of(drive, pieces[key]))
        self._runs = np.fromiter(runs, np.dtype((np.int32, 5)))
        self._starts = offsets_of(self._runs[:, _COUNT])
        self._first_runs = self._runs[:, _DRIVE].searchsorted(np.arange(len(self.drives) + 1))

    def _runs_of(self, drive: int, pieces: list[tuple[int, int]]) -> Iterator[tuple[int, ...]]:
        spans = [self._shards[index].piece_offsets[piece : piece + 2].tolist() for index, piece in pieces]
        if len(pieces) == 1:
            yield drive, *pieces[0], spans[0][0], spans[0][1] - spans[0][0]
            return
        frames = [
            self._shards[index].samples.frame[slice(*span)]
            for (index, _), span in zip(pieces, spans, strict=True)
        ]
        first = np.unique(np.concatenate(frames), return_index=True)[1]
        part = np.repeat(np.arange(len(pieces)), list(map(len, frames)))[first]
        row = np.concatenate([np.arange(*span) for span in spans])[first]
        starts = np.flatnonzero(np.append(True, (np.diff(part) != 0) | (np.diff(row) != 1)))
        for start, count in zip(starts, np.diff(starts, append=len(row)), strict=True):
            yield drive, *pieces[part[start]], row[start], count

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "samples"} | {"_shards": {}}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def shard(self, index: int) -> Shard:
        if index not in self._shards:
            self._shards[index] = Shard(self.folder / self.shard_names[index])
        return self._shards[index]

    def place(self, row: int) -> tuple[Shard, int, int]:
        """A sample's shard, and its piece and row there."""
        if not -len(self) <= row < len(self):
            raise IndexError(f"sample {row} of {len(self)}")
        run = self._starts.searchsorted(row := row % len(self), "right") - 1
        _, shard, piece, first, _ = self._runs[run].tolist()
        return self.shard(shard), piece, first + int(row - self._starts[run])

    def places(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each of some samples, its drive and its shard, and its piece and row there."""
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"samples {rows.min()} to {rows.max()} of {len(self)}")
        run = self._starts.searchsorted(rows, "right") - 1
        drive, shard, piece, first, _ = self._runs[run].T.astype(np.int64, order="C")
        return drive, shard, piece, first + rows - self._starts[run]

    def names(self, drives: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """Each sample's log and token."""
        logs = [self.drives[drive][0] + "/" for drive in drives.tolist()]
        return np.char.add(logs, np.array([tokens.astype(">u8").tobytes().hex()]).view("U16"))

    def column(self, name: str, rows: np.ndarray) -> np.ndarray:
        """One of the fields of `SampleRows`, read from the shards."""
        values = np.empty(len(rows), getattr(SampleRows.join([]), name).dtype)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            _, shards, _, own_rows = self.places(rows[start : start + _ROWS_AT_ONCE])
            order = shards.argsort(kind="stable")
            for part in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1):
                shard = self.shard(int(shards[part[0]]))
                found = getattr(shard.samples, name)[own_rows[part]]
                values[start + part] = (
                    np.searchsorted(self.type_names, shard.type_names)[found] if name == "type" else found
                )
        return values

    @cached_property
    def samples(self) -> SampleRows:
        """Every column of every sample, for looking at a cache."""
        return SampleRows(*(self.column(name, np.arange(len(self))) for name in SampleRows._fields))

    def reader_of(self, log_name: str) -> tuple[str | None, float]:
        """The reader's class or class:name, which version 1 does not record, and the time between frames."""
        return self._kinds.get(log_name), self._steps_s[log_name]

    def find(self, log_name: str, ego: int, frames: np.ndarray) -> np.ndarray:
        """The samples at some frames of a drive, or -1."""
        drive = bisect_left(self.drives, (log_name, ego))
        if self.drives[drive : drive + 1] != [(log_name, ego)]:
            return np.full(len(frames), -1)
        found = find_sorted(self._frames_of(drive), frames)
        return np.where(found < 0, -1, found + self._starts[self._first_runs[drive]])

    def _frames_of(self, drive: int) -> np.ndarray:
        runs = self._runs[self._first_runs[drive] : self._first_runs[drive + 1]].tolist()
        return np.concatenate(
            [self.shard(shard).samples.frame[first : first + count] for _, shard, _, first, count in runs]
        )

    def same_samples(self, other: "Contents", rows: np.ndarray) -> np.ndarray:
        """The rows here of some ascending rows of another table, as far as they are here."""
        if (other.shard_names, other.drives) == (self.shard_names, self.drives) and np.array_equal(
            other._runs, self._runs
        ):
            return rows
        parts = np.split(other.column("frame", rows), rows.searchsorted(other._drive_starts[1:-1]))
        found = np.concatenate(
            [self.find(*drive, part) for drive, part in zip(other.drives, parts, strict=True)]
        )
        return found[found >= 0].astype(rows.dtype)

    def rows_where(self, keep: np.ndarray) -> np.ndarray:
        """The rows of a mask, in half the usual memory."""
        return np.arange(len(self), dtype=np.int32 if len(self) < 2**31 else np.int64)[keep]

    def logs_among(self, rows: np.ndarray) -> list[str]:
        is_among = np.zeros(len(self), bool)
        is_among[rows] = True
        has_some = np.logical_or.reduceat(is_among, self._drive_starts[:-1]) if len(self) else is_among
        return sorted({self.drives[drive][0] for drive in np.flatnonzero(has_some).tolist()})

    def samples_by_log(self, rows: np.ndarray) -> Counter[str]:
        """Of some ascending rows."""
        counts: Counter[str] = Counter()
        for (name, _), count in zip(self.drives, np.diff(rows.searchsorted(self._drive_starts)), strict=True):
            counts[name] += int(count)
        return +counts

    def in_logs(self, names: Set[str]) -> np.ndarray:
        """A mask of the samples of these logs."""
        return np.array([name in names for name, _ in self.drives], bool).repeat(np.diff(self._drive_starts))

    @property
    def _drive_starts(self) -> np.ndarray:
        return self._starts[self._first_runs]
