"""The scenario filter: nuplan-devkit's fields, with its meanings."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Literal

from planner.datasets.layout import OFFICIAL
from planner.datasets.selection.splits import Split, official_sides, read_splitter
from planner.datasets.selection.tokens import as_log_names, clean_tokens, read_list, read_scored_tokens
from planner.support.errors import InputError
from planner.support.settings import from_mapping, option
from planner.support.text import by_lower_case_key, read_yaml
from planner.support.validation import Positive, PositiveInt, between, check_fields, require

_SIDE_REFERENCE = re.compile(r"\$\{splitter\.log_splits\.(train|val|test)\}")
Threshold = Annotated[float, between(0, 1e9)]

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ScenarioFilter:
    """Which scenarios to use. Every field is off by default; docs/datasets.md gives their order."""

    file: Path | None = option(None, "a devkit filter YAML, tokens as text, CSV or JSON, or a run's folder")
    score_below: Positive | None = option(None, "of the run in `file`, keep what failed or scored below this")
    log_names: tuple[str, ...] | None = option(None, "keep these logs")
    scenario_types: tuple[str, ...] | None = option(None, "keep frames tagged with one of these types")
    scenario_tokens: tuple[str, ...] | None = option(None, "keep these scenarios")
    map_names: tuple[str, ...] | None = option(None, "keep logs on these maps")
    remove_invalid_goals: bool | None = option(None, "drop scenarios without a goal")
    expand_scenarios: bool | None = option(None, "a scenario is its anchor frame alone; not for simulation")
    num_scenarios_per_type: PositiveInt | None = option(None, "thin each type to this many")
    limit_total_scenarios: PositiveInt | Positive | None = option(
        None, "thin to this count, or to this share below 1"
    )
    timestamp_threshold_s: Threshold | None = option(None, "least time between two scenarios of a type")
    ego_displacement_minimum_m: Threshold | None = option(None, "least distance that the ego drives")
    ego_start_speed_threshold: Threshold | None = option(None, "the ego must speed up past this, in m/s")
    ego_stop_speed_threshold: Threshold | None = option(None, "the ego must slow down past this, in m/s")
    speed_noise_tolerance: Threshold | None = option(
        None, "smaller changes are no start or stop; 0.1 if unset"
    )
    token_set_path: Path | None = option(None, "a list of frame tokens")
    fraction_in_token_set_threshold: Threshold | None = option(None, "share of frames in that list to exceed")
    ego_route_radius: Threshold | None = option(None, "a route lane must be this near the ego, in metres")
    shuffle: bool | None = option(None, "thin at random, by `seed`, not evenly")

    def __post_init__(self) -> None:
        for name in ("log_names", "scenario_types", "scenario_tokens", "map_names"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(value))
                require(len(value) > 0, f"scenario_filter.{name}", "[]", "selects nothing; null turns it off")
        if self.scenario_tokens is not None:
            tokens = clean_tokens(self.scenario_tokens, "scenario_filter.scenario_tokens")
            object.__setattr__(self, "scenario_tokens", tokens)
        check_fields(self, ScenarioFilter, "scenario_filter.")
        limit = self.limit_total_scenarios
        cause = "a share must be below 1, and a count is written without a point"
        is_valid = not isinstance(limit, float) or limit < 1
        require(is_valid, "scenario_filter.limit_total_scenarios", limit, cause)
        paired = (self.token_set_path is None) == (self.fraction_in_token_set_threshold is None)
        rule = "goes together with scenario_filter.fraction_in_token_set_threshold"
        require(paired, "scenario_filter.token_set_path", self.token_set_path, rule)

    def resolved(
        self, logs: Mapping[str, str | None], splitter: Path | Literal["draw"] | None
    ) -> "ScenarioFilter":
        """With the file read, under the fields that are set here, and a reference to a split looked up."""
        merged = self
        require(
            bool(self.file or not self.score_below),
            "scenario_filter.score_below",
            self.score_below,
            "needs a run in scenario_filter.file",
        )
        if self.file is not None:
            given = {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) is not None}
            merged = replace(
                read_filter(Path(self.file), self.score_below), **given | {"file": None, "score_below": None}
            )
        reference = merged.log_names and _SIDE_REFERENCE.fullmatch(merged.log_names[0])
        if not reference:
            return merged
        rule = "a reference to a split must stand alone"
        require(merged.log_names == (reference[0],), "scenario_filter.log_names", merged.log_names, rule)
        side = reference[1]
        if file := Split(splitter=splitter).file:
            if listed := read_splitter(file)[side]:
                return replace(merged, log_names=tuple(sorted(listed)))
            raise InputError(f"{splitter}: lists no {side} log, and the filter wants those.")
        if splitter is None and OFFICIAL in logs.values():
            logs = {**logs, **official_sides()}
        if laid_out := tuple(name for name, hint in logs.items() if hint == side):
            return replace(merged, log_names=laid_out)
        cause = f"The filter wants the {side} logs, but there is no splitter file and no {side}/ folder"
        if not merged.scenario_tokens:
            raise InputError(f"{cause}. Give data.splitter.")
        log.warning("%s, so its token list alone selects.", cause)
        return replace(merged, log_names=None)


def read_filter(path: Path, score_below: float | None = None) -> ScenarioFilter:
    if path.expanduser().is_dir() or score_below:
        return ScenarioFilter(scenario_tokens=read_scored_tokens(path.expanduser(), score_below))
    content = read_yaml(path) if path.suffix.lower() in (".yaml", ".yml") else read_list(path)
    if isinstance(content, list):
        if names := as_log_names(content):
            return ScenarioFilter(log_names=names)
        return ScenarioFilter(scenario_tokens=clean_tokens(content, path))
    if not isinstance(content, dict) or not content:
        raise InputError(f"{path}: expected a scenario filter's keys, or a list of tokens.")
    given = by_lower_case_key(content, path)
    values = {key: value for key, value in given.items() if key not in ("_target_", "_convert_")}
    if values.keys() & {"file", "score_below"}:
        raise InputError(f"{path}: a filter file cannot name another. Put its keys here.")
    try:
        return from_mapping(ScenarioFilter, values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
