"""All that a run's scores depend on. A run continues only while these are unchanged."""

import sys
from dataclasses import replace
from functools import partial
from inspect import getattr_static
from pathlib import Path
from typing import Any, NamedTuple

from planner.datasets.dataset import Dataset
from planner.evaluation.run_planner import LoadedPlanner, LoopSettings, step_to_the_end
from planner.features.feature_set import FeatureSet
from planner.runs.run import PLANNER, PLANNER_CODE, SCORING_CODE
from planner.runs.training import UNFINISHED, is_training, is_unfinished
from planner.scoring.rollout import Mode
from planner.scoring.score import score_rollout
from planner.simulation import Episode, PlannerFactory, Simulation
from planner.simulation.controller import gains_of
from planner.support.errors import InputError
from planner.support.files import exists
from planner.support.fingerprint import fingerprint, reachable
from planner.support.hashing import file_digest
from planner.support.record import Record


class PlannerProvenance(NamedTuple):
    code: str
    bare_code: str  # without the settings, so that runs from different seeds share it
    checkpoint: Path | None
    training_logs: set[str]
    drawn_split: bool  # whether a random draw chose those logs
    is_complete: bool  # whether nothing else can change its drives

    @classmethod
    def of(cls, planner: LoadedPlanner, codes: tuple[str, str]) -> "PlannerProvenance":
        """`codes` are those of its factory before any of that had run."""
        instance = planner.instance
        # A checkpoint names its classes, so no code of the planner leads to them.
        model: Any = getattr_static(instance, "model", None)
        has_features = isinstance(getattr_static(model, "features", None), FeatureSet)
        model_code = fingerprint(type(model), model.features) if has_features else None
        code, bare_code = (fingerprint(one, model_code) for one in codes)
        path = getattr(instance, "checkpoint", None)
        checkpoint = next(filter(Path.is_file, _paths([path])), None)
        has_folder = any(map(Path.is_dir, _paths(_arguments(planner.factory))))
        is_complete = planner.is_self_contained and not has_folder and (path is None or bool(checkpoint))
        # What the planner says that it was trained on, and any loaded checkpoint that it holds or uses.
        held = [
            instance,
            *(part for part in reachable(instance) if getattr_static(part, "training_logs", None)),
        ]
        logs = (getattr(part, "training_logs", None) or () for part in held if not isinstance(part, type))
        is_drawn = any(getattr_static(part, "drawn_split", False) for part in held)
        return cls(code, bare_code, checkpoint, set().union(*logs), is_drawn, is_complete)

    def training_record(self) -> Record | None:
        if not (self.checkpoint and "torch" in sys.modules):  # the file is no checkpoint of ours
            return None
        from planner.support.checkpoint_file import load_checkpoint

        try:
            stored = load_checkpoint(self.checkpoint)
        except InputError:
            return None
        record, folder = Record.stored(stored.get("record")), self.checkpoint.absolute().parent.parent
        if record and is_training(folder) and is_unfinished(folder):
            return replace(record, inputs={**record.inputs, UNFINISHED: stored["step"]})
        return record

    def settings(self) -> dict[str, Any]:
        checkpoint = self.checkpoint and {"file": file_digest(self.checkpoint)}
        return {PLANNER: self.code, PLANNER_CODE: self.bare_code, "checkpoint": checkpoint}


def factory_codes(factory: PlannerFactory) -> tuple[str, str]:
    """Its fingerprint with its settings, and without."""
    bare = factory.func if isinstance(factory, partial) else factory
    return fingerprint(factory, _paths(_arguments(factory))), fingerprint(bare)


def _arguments(factory: PlannerFactory) -> list[object]:
    return [*factory.args, *factory.keywords.values()] if isinstance(factory, partial) else []


def _paths(values: list[object]) -> list[Path]:
    """The files and folders that they name, also from the home folder, which a fingerprint does not expand."""
    named = [str(value) for value in values if isinstance(value, str | Path) and value]
    return [Path(name).expanduser() for name in named if exists(name)]


def code_settings(dataset: Dataset | None) -> dict[str, str]:
    reader = dataset and [*map(dataset.code_of, ("frames", "read", "parse_map")), dataset.settings_code()]
    simulation = fingerprint(step_to_the_end, Simulation, Episode, reader, getattr(dataset, "vehicle", None))
    return {"simulation or reader code": simulation, SCORING_CODE: fingerprint(score_rollout)}


def loop_settings(settings: LoopSettings, mode: Mode, traffic: PlannerProvenance | None) -> dict[str, Any]:
    gains = gains_of(settings.controller)
    official = fingerprint(settings.traffic) if mode == "reactive" else None
    return {
        "controller": fingerprint(gains) if mode != "open_loop" else None,
        "traffic": traffic.settings() if traffic else official,
    }
