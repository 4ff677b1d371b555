"""From logs to scores in plain Python, with no YAML. It writes under runs/example."""

from functools import partial
from pathlib import Path

import planner
from planner.trainer import TrainerConfig

out = Path("runs/example")
planner.generate_town(out / "town", planner.TownConfig(logs=3, duration_s=40, grid_size=3))
dataset = planner.NuPlan(out / "town")  # or planner.NuPlan("~/nuplan/dataset/nuplan-v1.1/splits/mini")

some = planner.ScenarioFilter(limit_total_scenarios=300)
cached = planner.build_cache(dataset, out / "cache", scenario_filter=some)
print(cached.cached, "samples; the first holds", sorted(planner.Cache(out / "cache")[0]))

steps = TrainerConfig(max_steps=10, batch_size=16, resume=True)
trained = planner.train(out / "cache", out / "train", model_settings={"width": 32}, trainer=steps)
print("ADE", trained.metrics["val/ade"])

unseen = planner.ScenarioFilter(log_names=trained.val_logs, limit_total_scenarios=2)
planners = {"mine": partial(planner.MLPlanner, trained.checkpoint), "idm": "idm"}
mine, idm = planner.simulate(dataset, planners, out / "simulate", scenario_filter=unseen)
print(mine, idm, mine.compare(idm), sep="\n")
print("Open", planner.write_report([idm, mine], out / "report"))
