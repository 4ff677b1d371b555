"""The scenarios of a run: those selected from a dataset, or episodes that are already in memory."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from planner.datasets.dataset import Scenario
from planner.datasets.marks import Marks, drives_of
from planner.datasets.selection.index import map_digests
from planner.datasets.selection.select import Selection
from planner.datasets.selection.splits import learnt_logs
from planner.runs.scores import DATA, GROUP, Key, Row
from planner.runs.writer import Coverage
from planner.scene.lane_map import LaneMap, is_own_map
from planner.scoring.rollout import OPEN_LOOP_HORIZON_S, Mode
from planner.simulation import Episode
from planner.simulation.episode import groups_and_marks, history_frames
from planner.support.errors import InputError
from planner.support.hashing import short_hash


@dataclass(frozen=True)
class Scenarios:
    listed: dict[Scenario, Episode | None]  # None for one that a worker reads
    settings: dict[str, str]  # hashes of them and of the data that they come from, wherever that is kept
    coverage: Coverage
    lane_map: Callable[[str], LaneMap]
    groups: Mapping[str, str]  # of their datasets
    marks: Marks
    data: Mapping[Scenario, str]  # a hash of what each is made from, after the kind of that
    is_whole_benchmark: bool = False

    def sources(self) -> dict[Key, Row]:
        """What a run keeps of each, so that it is paired only with the same data, and resampled with its drive."""
        drives = drives_of(list({one.log.name for one in self.listed}), self.marks, self.groups)
        logs_in = Counter(drives.values())
        shared = {name: {GROUP: drive} for name, drive in drives.items() if logs_in[drive] > 1}
        return {
            (one.log.name, one.token): {DATA: data} | shared.get(one.log.name, {})
            for one, data in self.data.items()
        }

    def learnt(self, recorded: Iterable[str]) -> set[str]:
        """The logs of these that a model has seen, from its `training_logs`."""
        return learnt_logs(recorded, self.groups, self.marks) & {
            scenario.log.name for scenario in self.listed
        }

    @classmethod
    def selected(cls, selection: Selection) -> "Scenarios":
        dataset, entries = selection.dataset, [drive.entry for drive, _ in selection.by_drive()]
        log_on = {entry.map_name: entry.log for entry in entries}
        # The scenarios of a map that cannot be found will fail, and say why.
        maps = {
            name: one
            for name, one in map_digests(dataset, entries).items()
            if not isinstance(one, InputError)
        }
        listed = dict.fromkeys(selection)
        logs = sorted({(entry.log.name, entry.digest) for entry in entries})
        reader = [*map(dataset.code_of, ("frames", "read", "parse_map")), dataset.settings_code()]
        content = {one.log.name: short_hash(one.digest, maps.get(one.map_name), reader) for one in entries}
        map_files = {
            name: list(map(str, dataset.map_files(log_on[name], name)))
            for name in sorted(maps)
            if dataset.has_maps and maps[name] and not is_own_map(name, log_on[name].name)
        }
        left_out = selection.skipped, selection.missing_tokens, selection.missing_logs, selection.failures
        return cls(
            listed,
            _settings(list(listed), logs, maps),
            Coverage(*left_out, (), undrivable=selection.undrivable, map_files=map_files),
            lambda name: dataset.lane_map(log_on[name], name),
            dataset.groups,
            selection.marks,
            {one: f"files:{short_hash(content[one.log.name], str(one.frames))}" for one in listed},
        )

    @classmethod
    def given(cls, episodes: Sequence[Episode], history_s: float, mode: Mode) -> "Scenarios":
        """Each shows the history that the planner asks for, as one that is read for it would."""
        token, count = Counter(one.scenario.token for one in episodes).most_common(1)[0]
        if count > 1:
            raise InputError(f"scenario {token}: is among the episodes {count} times.")
        listed: dict[Scenario, Episode | None] = {}
        digest_of, maps = cache(_digest), {one.lane_map.name: one.lane_map for one in episodes}
        for episode in episodes:
            if (frames := history_frames(history_s, episode.scene.step_s)) > episode.history_frames:
                raise InputError(f"The planner sees {history_s:g} s back. Give load_episodes that history_s.")
            if digest_of(episode.lane_map) != digest_of(maps[episode.lane_map.name]):
                raise InputError(f"The episodes have different maps called {episode.lane_map.name}.")
            if mode != "open_loop" and not len(episode.lane_map.lanes.id):
                raise InputError(
                    f"mode={mode}: closed loop needs maps, and {episode.scenario.token} has none."
                )
            if mode == "open_loop" and len(episode.expert.future_time_us) < OPEN_LOOP_HORIZON_S:
                raise InputError(f"mode=open_loop: the log ends too soon after {episode.scenario.token}.")
            if mode == "open_loop" and episode.is_ego_moved:
                raise InputError(
                    f"mode=open_loop: replays the ego's log, and {episode.scenario.token} moves the ego."
                )
            listed[episode.scenario] = replace(episode, history_frames=frames)
        scenes = {one: _episode_digest(one) for one in episodes}
        data = {
            one.scenario: f"episode:{short_hash(scenes[one], digest_of(one.lane_map))}" for one in episodes
        }
        settings = _settings(
            list(listed), sorted(scenes.values()), {name: digest_of(one) for name, one in maps.items()}
        )
        coverage = Coverage(0, (), (), {}, ())
        return cls(listed, settings, coverage, maps.__getitem__, *groups_and_marks(episodes), data)


def _settings(scenarios: Sequence[Scenario], logs: object, maps: object) -> dict[str, str]:
    named = sorted((one.log.name, one.token, one.type, str(one.frames)) for one in scenarios)
    return {"scenarios": short_hash(named), "logs": short_hash(logs), "maps": short_hash(maps)}


def _episode_digest(episode: Episode) -> str:
    scene = episode.scene
    tables = (*scene.objects, *scene.lights, *episode.expert, scene.route(0), scene.goal(0), scene.track_ids)
    arrays = (scene.time_us, scene.ego, episode.log_time_us, episode.log_ego, *tables)
    digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
    return short_hash(digest, scene.vehicle, episode.start, episode.added)


def _digest(lane_map: LaneMap) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in lane_map.arrays().values())).hexdigest()
