"""What a run came from: the keys that were asked for, and the fingerprints of what was used."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from planner.report.run_scores import RunScores
from planner.report.training import is_unfinished, summary_of, training_of
from planner.runs.run import CONFIG, PLANNER, Run
from planner.support.errors import InputError
from planner.support.text import read_text, read_yaml

Keys = dict[str, str]

_SEED = re.compile(r"(.*[. ])?seed")
_NO_EFFECT = re.compile(
    r"output_dir|workers|executor|ray\..*|resume|mode|metrics|draw|debug|lockstep|time_limit_s|planner\.device"
    r"|(planner\.)?accept_changed_code|trainer\.(resume|loggers|loader_workers|(log|checkpoint)_every_steps)"
)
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
    used = {key: str(value) for key, value in run.settings.items() if key not in ("seed", "metrics")}
    used = {
        key: value for key, value in used.items() if value != "None" or key not in ("controller", "traffic")
    }
    config, keys = _config(run.path), {}
    if isinstance(planners := config.pop("planner", None), dict) and isinstance(
        planners.get(run.planner), dict
    ):
        keys = dict(_flat(config | {"planner": planners[run.planner]}))
    if (training := training_of(run)) and run.checkpoint and (config := _config(training)):
        trained = dict(_flat(config))
        keys |= {
            f"training {key}" if _ALSO_OF_SIMULATE.fullmatch(key) else key: trained[key] for key in trained
        }
        keys["planner.checkpoint"] = run.checkpoint.name
        code = dict(_flat(summary_of(training).get("fingerprints") or {}))
        if (
            trained.get("scenario_filter.shuffle") == "true"
            or trained.get("sampling.train_fraction") != "1.0"
        ):
            code.pop("samples", None)
        used["training"] = str(training if is_unfinished(training) else code)
    return keys | {"seed": str(run.settings["seed"])}, used


def _of_devkit(scores: RunScores) -> tuple[Keys, Keys]:
    """All its learnt planners have one name, so only the command that it saved tells that two are the same."""
    folder, typed = scores.path if scores.path.is_dir() else scores.path.parent.parent, []
    with suppress(InputError):
        typed = read_yaml(folder / "code/hydra/overrides.yaml")
    pairs = (str(word).lstrip("+").partition("=")[::2] for word in typed or ())
    keys = {key: value for key, value in pairs if re.match(r"(planner|model|seed)\b", key)}
    return keys, {"folder": str(folder)} if "MLPlanner" in scores.planner and not keys else {}


def _config(folder: Path) -> dict[str, Any]:
    with suppress(InputError, yaml.YAMLError):
        read_yaml(folder / CONFIG)  # which refuses one that is built to explode
        if isinstance(config := yaml.safe_load(read_text(folder / CONFIG)), dict):
            return config
    return {}


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        key = (
            prefix[:-1] if name == "name" and prefix.count(".") == 1 else f"{prefix}{name}"
        )  # as it is typed
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        elif not _NO_EFFECT.fullmatch(key):
            yield key, _text(value)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
