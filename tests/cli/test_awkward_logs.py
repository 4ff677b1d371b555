"""Logs without traffic or without a usable route go through caching, training and driving."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from planner import HybridPlanner, MLPlanner, NuPlan, ScenarioFilter, build_cache, evaluate, simulate, train
from planner.scene.route_check import route_faults
from planner.trainer import TrainerConfig


@pytest.fixture
def edited(town, town_root, tmp_path):
    def edit(statement, *values):
        log = shutil.copy(town.logs[0].path, tmp_path)
        with closing(sqlite3.connect(log)) as database, database:
            database.execute(statement, values)
        return NuPlan(log, town_root / "maps")

    return edit


def test_every_sample_of_an_ego_alone_trains_and_is_measured(edited, tmp_path):
    dataset, cache = edited("DELETE FROM lidar_box"), tmp_path / "cache"
    trained = train(
        cache,
        tmp_path / "train",
        dataset=dataset,
        scenario_filter=ScenarioFilter(limit_total_scenarios=12),
        model_settings={"width": 16},
        trainer=TrainerConfig(max_epochs=1, batch_size=4),
    )
    assert trained.cache.requested == trained.cache.cached == trained.cache.empty_agents == 12
    assert trained.steps > 0 == trained.skipped_steps
    tested = evaluate(trained.checkpoint, cache, tmp_path / "test", split="all")
    assert tested.samples == 12 and np.isfinite(tested.metrics["test/ade"])


@pytest.mark.parametrize("fault", ["far away", "lacks a connector", "out of order"])
def test_a_faulty_route_is_counted_by_caching_and_by_learned_planners(
    fault, edited, town, checkpoint, tmp_path
):
    scene = town.read(town.logs[0])
    lane_map, route = town.lane_map(town.logs[0], scene.map_name), scene.route(len(scene) // 2)
    middles = lane_map.blocks.polygons.bounds.reshape(-1, 2, 2).mean(axis=1)
    clearance_m = np.linalg.norm(middles[:, None] - scene.ego[:, :2], axis=2).min(axis=1)
    blocks, note = {
        "far away": (lane_map.blocks.id[[clearance_m.argmax()]], "route is over 50 m from the ego"),
        "lacks a connector": (np.delete(route, 1), "route has gaps or is out of order"),
        "out of order": (route[::-1], "route has gaps or is out of order"),
    }[fault]
    assert not route_faults(lane_map, route, scene.ego[len(scene) // 2])
    dataset = edited("UPDATE scene SET roadblock_ids = ?", " ".join(map(str, blocks)))

    cached = build_cache(dataset, tmp_path / "cache", scenario_filter=ScenarioFilter(limit_total_scenarios=9))
    assert cached.cached == cached.repairs[scene.log_name][f"samples whose {note}"] == 9

    dataset.windows = {name: window._replace(duration_s=1.0) for name, window in dataset.windows.items()}
    planners = [partial(kind, checkpoint) for kind in (MLPlanner, HybridPlanner)]
    one = ScenarioFilter(limit_total_scenarios=1)
    for run in simulate(dataset, planners, tmp_path / "runs", scenario_filter=one, split="all"):
        assert (run.summary["scored"], run.summary["notes"][note]["scenarios"]) == (1, 1)
