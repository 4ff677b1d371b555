"""The settings of a benchmark run, and the data that its sections share."""

import sys
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from benchmarks import repeated
from benchmarks.meters import Usage, run
from benchmarks.peer import Peer
from planner import NuPlan, ScenarioFilter, TownConfig, build_cache, generate_town
from planner.datasets.selection.select import Needs, select

TOWN = TownConfig(logs=4, duration_s=120)
DENSE_TOWN = replace(
    TOWN,
    logs=2,
    grid_size=15,
    vertex_spacing_m=0.25,
    vehicle_density=2.5,
    pedestrian_density=28,
    parked_density=12,
)
CROWDED_TOWN = replace(DENSE_TOWN, duration_s=60, grid_size=6, pedestrian_density=125)
SAMPLE = Needs(2.0, 8.0)
_SCENARIOS_A_LOG = 1900  # of TOWN, at least


@dataclass(frozen=True, kw_only=True)
class Bench:
    towns: Path  # generated data, which a later run can use again
    scratch: Path  # removed when the run ends
    logs: Path | None  # the user's own, in place of the towns
    maps: Path | None
    interaction: Path | None  # for the simulator
    waymo: Path | None
    argoverse: Path | None
    policy: Path | None
    peer: Peer | None
    checkout: Path | None  # an earlier one, to compare with
    compiled: bool
    device: str  # of the sections that run the recipe
    real_batch: Path | None
    scenarios: int
    samples: int
    batch_size: int
    repeats: int
    scale: int
    steps: int
    minutes: float

    @property
    def recipe_batch_size(self) -> int:
        return 8 * self.batch_size

    @cached_property
    def ordinary(self) -> NuPlan:
        """For simulation."""
        return self._dataset("town", TOWN)

    @cached_property
    def dense(self) -> NuPlan:
        """For caching and training: as many objects, lanes and map vertices as nuPlan has."""
        return self._dataset("dense", DENSE_TOWN)

    @cached_property
    def crowded(self) -> NuPlan:
        """For simulation, with 300 objects in a frame."""
        return self._dataset("crowded", CROWDED_TOWN)

    def with_scenarios(self, count: int) -> NuPlan:
        """The ordinary town, with more logs if it takes them to hold so many."""
        logs = -(-count // _SCENARIOS_A_LOG)
        return self.ordinary if logs <= TOWN.logs else self._dataset(f"town-{logs}", replace(TOWN, logs=logs))

    def _dataset(self, name: str, config: TownConfig) -> NuPlan:
        if self.logs is not None:
            return NuPlan(self.logs, self.maps)
        root = self.towns / name
        if len(list(root.glob("logs/*.db"))) < config.logs:
            generate_town(root, config)
        return NuPlan(root / "logs", root / "maps")

    @cached_property
    def cache(self) -> Path:
        """Default features of the dense data, from its first logs."""
        path, logs = self.folder(), tuple(log.name for log in self.dense.logs[: DENSE_TOWN.logs])
        build_cache(self.dense, path, scenario_filter=ScenarioFilter(log_names=logs))
        return path

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def command(self, *arguments: object, memory: bool = False) -> Usage:
        """Runs `planner` as a user does."""
        return run(
            [sys.executable, "-m", "planner", *arguments, f"output_dir={self.folder()}"], memory=memory
        )


def spread_tokens(dataset: NuPlan, count: int, needs: Needs) -> tuple[str, ...]:
    """Scenarios by the filter's own rule: evenly spaced, and tagged ones first."""
    return tuple(s.token for s in select(dataset, ScenarioFilter(limit_total_scenarios=count), needs))


def data_options(dataset: NuPlan) -> list[str]:
    reader = [f"data={repeated.__file__}:RepeatedNuPlan"] * isinstance(dataset, repeated.RepeatedNuPlan)
    return [*reader, f"data.root={dataset.roots[0]}", f"data.maps={dataset.map_index}"]


def linked(dataset: NuPlan, folder: Path, count: int) -> NuPlan:
    """`count` logs, which are those of `dataset` over and over under other names."""
    for index in range(count):
        (folder / f"link-{index:05}.db").symlink_to(dataset.logs[index % len(dataset.logs)].path)
    return repeated.RepeatedNuPlan(folder, dataset.map_index, dataset.trim_scenes)
