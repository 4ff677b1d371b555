"""Every rule-based run that nuplan-devkit and PDM-Closed recorded on the stand-in dataset."""

import json

import numpy as np
import pytest

from planner.datasets.nuplan import NuPlan
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import Needs, select
from planner.planners import PLANNERS
from planner.planners.pdm import PDMClosedPlanner
from planner.planners.pdm.proposals import PROGRESS
from planner.scene.frames import wrapped
from planner.scene.scene import ObjectKind
from planner.scoring.rollout import MODES, Rollout
from planner.scoring.score import score_rollout
from planner.simulation import Episode
from tests.simulation.worlds import run_episodes

pytestmark = pytest.mark.xdist_group("golden")


@pytest.fixture(scope="module")
def episodes(shared):
    tokens = tuple(row["token"] for row in json.loads((shared / "standin/scenarios.json").read_text()))
    dataset, found = NuPlan(shared / "standin/logs"), {}
    for scenario in select(dataset, ScenarioFilter(scenario_tokens=tokens), Needs.simulation()):
        scene = dataset.read(scenario.log, frames=Episode.frames_needed(scenario, dataset.step_s))
        found[scenario.token] = Episode.cut(scene, dataset.lane_map(scenario.log, scene.map_name), scenario)
    return found


def assert_close(ours, theirs, tolerance, heading=None):
    error = np.asarray(ours, float) - theirs
    if heading is not None:
        error[..., heading] = wrapped(error[..., heading])
    assert np.shape(ours) == np.shape(theirs)
    assert np.abs(error).max(initial=0) <= tolerance


def assert_same_drive(rollout, recorded):
    assert np.array_equal(rollout.time_us, recorded["time_us"])
    assert_close(rollout.ego, recorded["ego"], 1e-3, heading=2)
    for step, time_us, plan in zip(
        *(recorded[k] for k in ("plan_step", "plan_time_us", "plan")), strict=True
    ):
        assert np.array_equal(rollout.plans.at(step)[0], time_us)
        assert_close(rollout.plans.at(step)[1], plan, 1e-3, heading=2)


def assert_same_traffic(rollout, recorded):
    for step, agents in zip(recorded["agent_step"], recorded["agents"], strict=True):
        cars = rollout.objects.take(np.array([step]))
        cars, present = cars.where(cars.kind == ObjectKind.VEHICLE), np.isfinite(agents[:, 0])
        tokens, expected = rollout.track_ids[cars.track], recorded["agent_token"][present]
        assert sorted(tokens) == sorted(expected)
        states = np.column_stack([cars.position, cars.heading, np.hypot(*cars.velocity.T)])
        assert_close(states[tokens.argsort()], agents[present][expected.argsort()], 1e-2, heading=2)


def assert_same_decisions(decisions, lane_map, recorded):
    course = decisions[0].course
    assert lane_map.blocks.id[course.route].tolist() == recorded["pdm_route"].tolist()
    assert_close(course.centerline[-1, 3], recorded["pdm_centerline_length"], 1e-6)
    assert_close([decision.scores.total for decision in decisions], recorded["pdm_scores"], 1e-6)
    assert [decision.braked for decision in decisions] == recorded["pdm_brake"].tolist()
    for index, step in enumerate(recorded["plan_step"]):
        decision = decisions[step]
        assert_close(np.transpose(decision.scores[1:8]), recorded["pdm_terms"][index], 1e-6)
        proposal_end = decision.proposals.states[:, -1, PROGRESS : PROGRESS + 2]
        assert_close(proposal_end, recorded["pdm_proposal_end"][index], 1e-3)
        assert_close(decision.rollouts[:, -1, :4], recorded["pdm_rollout_end"][index], 1e-3, heading=2)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["log_future", "simple", "idm", "pdm_closed"])
def test_runs_equal_the_official_ones(shared, episodes, name, mode):
    golden, decisions = shared / "golden/simulation", []

    class Recording(PDMClosedPlanner):
        def decide(self, observation):
            decisions.append(super().decide(observation))
            return decisions[-1]

    rows = json.loads((golden / "scores.json").read_text())["rows"]
    rows = [row for row in rows if (row["planner"], row["mode"]) == (name, mode)]
    assert len(rows) == 16
    for row in rows:
        decisions.clear()
        episode = episodes[row["scenario"]]
        (rollout,) = run_episodes(
            [episode], Recording if name == "pdm_closed" else PLANNERS.choose(name), mode
        )
        assert isinstance(rollout, Rollout), row["scenario"]
        result = score_rollout(rollout)
        if "error" in row:  # the official planner crashed, and ours went on
            continue
        recorded = dict(np.load(golden / name / mode / f"{row['scenario']}.npz"))
        assert_same_drive(rollout, recorded)
        if mode == "reactive":
            assert_same_traffic(rollout, recorded)
        if name == "pdm_closed":
            assert_same_decisions(decisions, episode.lane_map, recorded)
        expected = {metric: score for metric, score in row["metrics"].items() if score is not None}
        assert {metric: result.metrics[metric].score for metric in expected} == pytest.approx(
            expected, abs=1e-6
        )
        assert result.score == pytest.approx(row["score"], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["idm", "pdm_closed"])
def test_results_do_not_depend_on_batch_mates_or_order(episodes, name):
    batch = list(episodes.values())[5:9]
    alone = [run_episodes([episode], PLANNERS.choose(name), "reactive")[0] for episode in batch]
    together = run_episodes(batch[::-1], PLANNERS.choose(name), "reactive")[::-1]
    assert any(len(rollout.objects.track) for rollout in alone)
    for one, other in zip(alone, together, strict=True):
        np.testing.assert_equal([one.ego, one.objects, one.plans], [other.ego, other.objects, other.plans])
        assert one.notes == other.notes
