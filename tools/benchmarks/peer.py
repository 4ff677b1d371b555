"""The user's own install of nuplan-devkit and tuplan_garage, run under its own interpreter."""

import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.meters import Usage, run
from planner import NuPlan
from planner.support.hashing import short_hash

EXPERIMENTS = {"nonreactive": "closed_loop_nonreactive_agents", "reactive": "closed_loop_reactive_agents"}
_CITIES = ("sg-one-north", "us-ma-boston", "us-nv-las-vegas-strip", "us-pa-pittsburgh-hazelwood")


@dataclass(frozen=True)
class Peer:
    python: Path
    sources: list[Path]  # put on its import path
    scratch: Path

    def measure(self, task: str, dataset: NuPlan | None = None, device: str = "cpu", **arguments: Any) -> Any:
        """What the function `task` of peer_tasks.py returns."""
        with tempfile.NamedTemporaryFile("r", dir=self.scratch) as answer:
            request = json.dumps(arguments, default=str)
            command = self.python, "-m", "benchmarks.peer_tasks", task, request, answer.name
            run(command, self._env(dataset, device))
            return json.load(answer)

    def simulation_command(self, dataset: NuPlan, planner: str, token: str) -> Usage:
        env, where = self._env(dataset), "import nuplan.planning.script as s; print(*s.__path__)"
        folder = subprocess.check_output([self.python, "-c", where], env=os.environ | env, text=True).strip()
        overrides = [
            f"+simulation={EXPERIMENTS['nonreactive']}",
            f"planner={planner}_planner",
            "worker=sequential",  # its default starts Ray
            f"scenario_builder.data_root={env['NUPLAN_DATA_ROOT']}",
            "scenario_filter=all_scenarios",
            f"scenario_filter.scenario_tokens=['{token}']",
            "hydra.searchpath=[pkg://nuplan.planning.script.config.common,pkg://nuplan.planning.script.experiments]",
        ]
        return run([self.python, Path(folder, "run_simulation.py"), *overrides], env)

    def _env(self, dataset: NuPlan | None, device: str = "cpu") -> dict[str, str]:
        env = {
            "PYTHONPATH": os.pathsep.join(map(str, [*self.sources, Path(__file__).parents[1]])),
            "NUPLAN_DATA_STORE": "local",
            "NUPLAN_EXP_ROOT": str(self.scratch),
            "BENCHMARK_DEVICE": device,
        }
        if device == "cpu":
            env["CUDA_VISIBLE_DEVICES"] = ""
        if dataset is not None and dataset.map_index is not None:
            env["NUPLAN_DATA_ROOT"] = str(dataset.roots[0])
            env["NUPLAN_MAPS_ROOT"] = str(self._own_maps(dataset.map_index))
        return env

    def _own_maps(self, index: Path) -> Path:
        """The devkit writes beside its maps and opens all four cities, so it gets a copy with none missing."""
        copy = self.scratch / f"maps-{short_hash(str(index))}"
        if not copy.exists():
            versions = json.loads(index.read_text())
            present = [city for city in versions if (index.parent / city).is_dir()]
            sources = {city: city if city in present else present[0] for city in {*_CITIES, *present}}
            for city, source in sources.items():
                target = copy / city / versions[source]["version"]
                target.mkdir(parents=True)
                shutil.copyfile(index.parent / source / target.name / "map.gpkg", target / "map.gpkg")
            listed = {city: versions[source] for city, source in sources.items()}
            (copy / "nuplan-maps-v1.0.json").write_text(json.dumps(listed))
        return copy
