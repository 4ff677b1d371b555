"""What a run came from: the keys that were asked for, and the fingerprints of what was used."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from planner.report.run_scores import RunScores
from planner.report.training import has_unfinished_weights, training_of
from planner.runs.run import PLANNER, Run
from planner.runs.training import UNFINISHED, summary_of
from planner.support.errors import InputError
from planner.support.record import Record, as_keys, saved_options
from planner.support.text import read_yaml

Keys = dict[str, str]

OF_SOME_MODES = re.compile(r"controller|traffic(\..*)?")

_SEED = re.compile(r"(.*[. ])?seed")
_ALSO_OF_SIMULATE = re.compile(r"seed|plugins|(data|scenario_filter)(\..*)?")
_DATA = "scenarios", "logs", "maps"


class Origin(NamedTuple):
    keys: Keys  # without the seeds
    seeds: Keys
    fingerprints: Keys  # those that no seed changes; one that a mode does not use is left out
    data: Keys  # the fingerprints of its scenarios, unless its seed drew them

    @classmethod
    def of(cls, scores: RunScores) -> "Origin":
        keys, used = _of_ours(scores.run) if scores.run else _of_devkit(scores)
        seeds = {key: keys.pop(key) for key in list(keys) if _SEED.fullmatch(key)}
        if seeds.keys() - {"seed"}:  # it is among the planner's settings, or its weights come from it
            used = {key: value for key, value in used.items() if key not in (PLANNER, "checkpoint")}
        data = {key: used.pop(key) for key in _DATA if key in used}
        return cls(keys, seeds, used, {} if keys.get("scenario_filter.shuffle") == "true" else data)


def _of_ours(run: Run) -> tuple[Keys, Keys]:
    record, folder = run.record, training_of(run)
    keys, used = _texts(record.settings), _texts({**record.code, **record.inputs})
    used = {key: value for key, value in used.items() if value != "null" or not OF_SOME_MODES.fullmatch(key)}
    if planner := keys.pop("traffic", None):  # each has columns of its own in a table, and so keys of its own
        keys = {re.sub(r"^traffic\.", lambda _: f"traffic.{planner}.", key): keys[key] for key in keys}
    if run.traffic:
        used[f"traffic.{run.traffic}"] = used.pop("traffic")
    if run.checkpoint and (training := run.training_record or (folder and _before_records(folder))):
        trained = _texts(training.settings)
        trained |= {key: " then ".join(map(_text, values)) for key, values in training.changed.items()}
        keys |= {
            f"training {key}" if _ALSO_OF_SIMULATE.fullmatch(key) else key: trained[key] for key in trained
        }
        keys["planner.checkpoint"] = run.checkpoint.name
        is_drawn = (
            trained.get("scenario_filter.shuffle") == "true"
            or trained.get("sampling.train_fraction", "1.0") != "1.0"
        )
        made_from = {**training.code, **({} if is_drawn else training.inputs)}
        made_from[UNFINISHED] = has_unfinished_weights(run) and used["checkpoint"]
        used["training"] = str(sorted(made_from.items()))
    return keys, used


def _before_records(training: Path) -> Record | None:
    """The first two releases kept a training's keys and fingerprints beside its checkpoints."""
    code = dict(summary_of(training).get("fingerprints") or {})
    inputs = {"samples": code.pop("samples", None)}
    return Record(as_keys(options), code, inputs) if (options := saved_options(training)) else None


def _of_devkit(scores: RunScores) -> tuple[Keys, Keys]:
    """All its learnt planners have one name, so only the command that it saved tells that two are the same."""
    folder, typed = scores.path if scores.path.is_dir() else scores.path.parent.parent, []
    with suppress(InputError):
        typed = read_yaml(folder / "code/hydra/overrides.yaml")
    pairs = (str(word).lstrip("+").partition("=")[::2] for word in typed or ())
    keys = {key: value for key, value in pairs if re.match(r"(planner|model|seed)\b", key)}
    return keys, {"folder": str(folder)} if "MLPlanner" in scores.planner and not keys else {}


def _texts(values: Mapping[str, Any]) -> Keys:
    return {key: _text(value) for key, value in values.items()}


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
