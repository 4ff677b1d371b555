"""Noise follows from the seed and the scenario."""

import random
from functools import partial

import numpy as np
import pytest
import torch

from planner import DefaultFeatures, Model, Plan, ScenarioFilter, simulate
from planner.planners.ml import NetworkPlanner
from planner.planners.serving import ModelServer, ServedModel
from planner.support.workers import Workers

pytestmark = pytest.mark.slow


class Wobbly:
    def plan(self, observation):
        speed = random.random() + np.random.rand() + torch.rand(()).item()  # noqa: NPY002
        x, y, heading = observation.ego[:3]
        poses = [(x + s * np.cos(heading), y + s * np.sin(heading), heading) for s in speed * np.arange(10)]
        return Plan.from_poses(poses, observation.time_us, 1.0)


class SelfContained(Wobbly):
    self_contained = True


class Batched:
    def plan_batch(self, observations):
        return [Wobbly().plan(observation) for observation in observations]


class Sampler(Model):
    def __init__(self):
        super().__init__(DefaultFeatures(lane_radius_m=5))
        self.spread = torch.nn.Parameter(torch.tensor(0.2))

    def forward(self, graph):
        ahead = torch.arange(1.0, 17)[:, None] * torch.tensor([1.0, 0, 0])
        return ahead + self.spread * torch.randn(graph.num_graphs, 16, 3)


def sampling():
    return NetworkPlanner(Sampler())


def served():
    server = ModelServer({"": (model := Sampler())})
    return NetworkPlanner(ServedModel(model.features, ask=lambda request: server([request])[0]))


@pytest.fixture
def drives(town, tmp_path_factory):
    def drive(planner, tokens=None, **keys):
        wanted = ScenarioFilter(scenario_tokens=tokens) if tokens else ScenarioFilter(limit_total_scenarios=3)
        [run] = simulate(
            town, {"mine": planner}, tmp_path_factory.mktemp("run"), scenario_filter=wanted, **keys
        )
        return {rollout.scenario: rollout.ego[-1].tolist() for rollout, _ in run}

    return drive


@pytest.mark.parametrize("planner", [Wobbly, SelfContained, Batched, sampling])
def test_it_is_the_same_in_any_company(drives, planner):
    drive, state = partial(drives, planner, workers=Workers(1)), torch.get_rng_state()
    together = drive()
    assert len(together) == 3 and torch.get_rng_state().equal(state)
    last = max(together)
    assert drive(lockstep=2) == together and drive((last,)) == {last: together[last]} != drive(
        (last,), seed=1
    )


def test_it_is_the_same_in_other_processes(drives):
    assert (
        drives(sampling, workers=Workers(1))
        == drives(sampling, workers=Workers(2))
        == drives(served, workers=Workers(1))
    )
