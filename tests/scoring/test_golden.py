"""Scoring alone, on the ego paths that nuplan-devkit drove."""

import json

import numpy as np
import pytest

from planner.datasets.nuplan import NuPlan
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import Needs, select
from planner.scoring.rollout import Expert, Plans, Rollout
from planner.scoring.score import score_rollout
from tests.scoring.devkit_runs import assert_equals_devkit

pytestmark = pytest.mark.xdist_group("golden")


def replayed(dataset, scenario, scene, ego):
    frames = np.array(scenario.frames)
    seen = scene.take(frames[:-1])
    return Rollout(
        scenario=scenario.token,
        log_name=scenario.log.name,
        scenario_type=scenario.type,
        planner="devkit",
        mode="nonreactive",
        step_s=0.1,
        time_us=seen.time_us,
        ego=ego,
        objects=seen.objects,
        track_ids=scene.track_ids,
        lights=seen.lights,
        plans=Plans.from_list([seen.time_us], [ego[:, :4]]),
        expert=Expert(scene.time_us[frames], scene.ego[frames], scene.time_us[:0], scene.ego[:0]),
        route=scene.route(scenario.anchor),
        goal=scene.goal(scenario.anchor),
        vehicle=scene.vehicle,
        lane_map=dataset.lane_map(scenario.log, scene.map_name),
        planner_time_s=np.zeros(len(ego)),
    )


@pytest.fixture(scope="module")
def standin(shared):
    dataset = NuPlan(shared / "standin/logs", shared / "standin/maps")
    tokens = [entry["token"] for entry in json.loads((shared / "standin/scenarios.json").read_text())]
    scenarios = select(dataset, ScenarioFilter(scenario_tokens=tokens), Needs.simulation())
    scenes = {log: dataset.read(log) for log in dataset.logs}
    return {scenario.token: (dataset, scenario, scenes[scenario.log]) for scenario in scenarios}


@pytest.mark.parametrize("planner", ["log_future", "simple", "idm", "pdm_closed"])
def test_scores_statistics_and_series_equal_the_devkits(shared, standin, planner):
    golden = shared / "golden/simulation"
    rows = json.loads((golden / "scores.json").read_text())["rows"]
    rows = [
        row for row in rows if (row["planner"], row["mode"]) == (planner, "nonreactive") and "score" in row
    ]
    statistics = json.loads((golden / planner / "nonreactive/statistics.json").read_text())
    assert len(rows) >= 14
    for row in rows:
        recorded = np.load(golden / planner / "nonreactive" / f"{row['scenario']}.npz")
        result = score_rollout(replayed(*standin[row["scenario"]], recorded["ego"]))
        assert_equals_devkit(result, row, statistics[row["scenario"]], recorded)
        assert bool(result.reason) == (result.score < 1)
