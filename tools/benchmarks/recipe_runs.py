"""`recipe=nuplan` as whole commands of a checkout, in one training process."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.bench import Bench
from benchmarks.meters import Usage, run
from benchmarks.scale import keys_of_links
from planner import NuPlan

HERE = Path(__file__).parents[2]

_NO_DRIVING = {"closed_loop.scenarios": 0, "rollouts.at_steps": [], "trainer.monitor": "val/loss"}
_IMITATION_ALONE = {"sampling.generated_share": 0, "fine_tuning.rounds": 0}
_LEAST_LOGS = 6  # so that the split leaves some for training and some for validation


class Training(NamedTuple):
    usage: Usage
    output: Path

    @property
    def summary(self) -> dict[str, Any]:
        return dict(json.loads((self.output / "summary.json").read_text()))


class Recipe:
    """It makes a cache of its own, of the data that `data_keys` selects."""

    def __init__(self, bench: Bench, root: Path, data: Sequence[str]) -> None:
        self.bench, self.root, self.cache = bench, root, bench.folder()
        self._keys = ["recipe=nuplan", *data, f"cache.path={self.cache}"]
        run_planner(root, "cache", *self._keys, f"output_dir={bench.folder()}")

    def arguments(self, keys: Mapping[str, object]) -> list[str]:
        """Those of `planner train`. Unless `keys` say so, it neither compiles, validates nor drives."""
        usual = _NO_DRIVING | {
            "trainer.devices": 1,
            "trainer.accelerator": self.bench.device,
            "trainer.batch_size": self.bench.recipe_batch_size,
            "trainer.compile": False,
            "trainer.limit_val_batches": 0,
            "output_dir": self.bench.folder(),
        }
        if (
            "fine_tuning" in (self.root / "configs/recipe/nuplan.yaml").read_text()
        ):  # else it lacks these keys
            usual |= _IMITATION_ALONE
        return ["train", *self._keys, *(f"{key}={value}" for key, value in {**usual, **keys}.items())]

    def train(
        self, keys: Mapping[str, object], env: Mapping[str, str] | None = None, memory: bool = False
    ) -> Training:
        output = self.bench.folder()
        arguments = self.arguments({**keys, "output_dir": output})
        return Training(run_planner(self.root, *arguments, env=env, memory=memory), output)


def data_keys(bench: Bench, training_samples: int) -> list[str]:
    """The dense town's logs under as many names as it takes. The split keeps some from training."""
    source = NuPlan(bench.dense.roots, bench.dense.map_index, trim_scenes=0)
    links = keys_of_links(bench, source, 2 * training_samples, _LEAST_LOGS)
    return [*links, "scenario_filter.num_scenarios_per_type=null"]


def run_planner(
    root: Path, *arguments: object, env: Mapping[str, str] | None = None, memory: bool = False
) -> Usage:
    command = sys.executable, "-P", "-m", "planner", *arguments
    return run(command, {**importing(root), **(env or {})}, memory=memory)


def importing(root: Path) -> dict[str, str]:
    """The checkout comes first. The caller's own path stays, since the dependencies may be on it."""
    paths = str(root), str(root / "tools"), os.environ.get("PYTHONPATH", "")
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
