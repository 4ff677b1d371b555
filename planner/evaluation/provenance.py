"""All that a run's scores depend on. A run continues only while these are unchanged."""

from contextlib import suppress
from inspect import getattr_static
from pathlib import Path
from typing import Any, NamedTuple

from planner.datasets.dataset import Dataset
from planner.datasets.selection.select import Selection
from planner.evaluation.run_planner import LoadedPlanner, LoopSettings, step_to_the_end
from planner.runs.run import SCORING_CODE
from planner.scoring.rollout import Mode
from planner.scoring.score import score_rollout
from planner.simulation import Episode, Simulation
from planner.simulation.controller import gains_of
from planner.support.errors import InputError
from planner.support.files import exists
from planner.support.fingerprint import fingerprint, reachable
from planner.support.hashing import file_digest, short_hash


class PlannerProvenance(NamedTuple):
    code: str
    checkpoint: Path | None
    training_logs: set[str]
    drawn_split: bool  # whether a random draw chose those logs

    @classmethod
    def of(cls, planner: LoadedPlanner, factory_code: str) -> "PlannerProvenance":
        """`factory_code` is the fingerprint of its factory before any of that had run."""
        instance = planner.instance
        # A checkpoint names its classes, so no code of the planner leads to them.
        model: Any = getattr(instance, "model", None) if planner.is_built_in else None
        code = fingerprint(factory_code, model and fingerprint(type(model), model.features))
        path = getattr(instance, "checkpoint", None)
        is_file = isinstance(path, str | Path) and exists(str(path)) and Path(path).is_file()
        # What the planner says that it was trained on, and any loaded checkpoint that it holds or uses.
        held = [
            instance,
            *(part for part in reachable(instance) if getattr_static(part, "training_logs", None)),
        ]
        logs = (getattr(part, "training_logs", None) or () for part in held if not isinstance(part, type))
        is_drawn = any(getattr_static(part, "drawn_split", False) for part in held)
        return cls(code, Path(str(path)) if is_file else None, set().union(*logs), is_drawn)

    def settings(self) -> dict[str, Any]:
        checkpoint = self.checkpoint and {"file": file_digest(self.checkpoint)}
        return {"planner settings or code": self.code, "checkpoint": checkpoint}


def code_settings(dataset: Dataset) -> dict[str, str]:
    reader = [dataset.code_of(method) for method in ("frames", "read", "parse_map")]
    simulation = fingerprint(step_to_the_end, Simulation, Episode, reader, getattr(dataset, "vehicle", None))
    return {"simulation or reader code": simulation, SCORING_CODE: fingerprint(score_rollout)}


def loop_settings(settings: LoopSettings, mode: Mode) -> dict[str, str | None]:
    gains = gains_of(settings.controller)
    return {
        "controller": fingerprint(gains) if mode != "open_loop" else None,
        "traffic": fingerprint(settings.traffic) if mode == "reactive" else None,
    }


def data_settings(selection: Selection) -> dict[str, str]:
    """Hashes of the scenarios and of the files that they come from, wherever those are kept."""
    entries = [drive.entry for drive, _ in selection.by_drive()]
    maps = {}
    for name, found in {entry.map_name: entry.log for entry in entries}.items():
        with suppress(InputError):  # its scenarios will fail, and say why
            path = selection.dataset.map_file(found, name)
            maps[name] = path and file_digest(path)
    scenarios = sorted((s.log.name, s.token, s.type, str(s.frames)) for s in selection)
    logs = sorted({(entry.log.name, entry.digest) for entry in entries})
    return {"scenarios": short_hash(scenarios), "logs": short_hash(logs), "maps": short_hash(maps)}
