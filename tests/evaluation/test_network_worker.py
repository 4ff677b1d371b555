"""`ml` and `hybrid` as they run on GPUs, with real processes. Unless marked, the CPU stands in for each GPU."""

import json
import logging
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from planner import HybridPlanner, MLPlanner, ScenarioFilter, Workers, load_episodes, simulate, train
from planner.evaluation import dispatch
from planner.support.ray_cluster import ray_session
from planner.trainer import TrainerConfig
from tests.evaluation.helpers import results
from tests.simulation.worlds import episode
from tests.trainer.ranks import is_running, wait_until

pytestmark = pytest.mark.slow

SOURCE = """
import json, os, signal, time
from dataclasses import dataclass
import torch
from planner import FeatureSet, Model

@dataclass(frozen=True)
class Speed(FeatureSet):
    def encode(self, moment):
        speed = moment.history.ego[-1, 3:4]
        if speed[0] == 3.25:
            os.kill(os.getpid(), signal.SIGKILL)
        return {"speed": speed, "encoder": [os.getpid()]}

class Telltale(Model):
    def __init__(self, features):
        super().__init__(features)
        self.gain = torch.nn.Parameter(torch.ones(()))

    def forward(self, graph):
        if journal := os.environ.get("JOURNAL"):
            seen = [os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES"), graph.encoder.long().tolist()]
            with open(journal, "a") as file:
                print(json.dumps(seen), file=file)
        if graph.speed.eq(4.25).any():
            raise ArithmeticError("too fast")
        if graph.speed.eq(5.25).any():
            time.sleep(600)
        ahead = self.gain * graph.speed.float()[:, None] * 0.5 * torch.arange(1, 17)
        return torch.nn.functional.pad(ahead[..., None], (0, 2))
"""


@pytest.fixture(scope="module")
def telltale(town, tmp_path_factory):
    """The factory of a planner whose own model notes who encoded each batch, and fails at certain speeds."""
    from planner.support.plugins import load

    folder = tmp_path_factory.mktemp("telltale")
    (source := folder / "telltale.py").write_text(SOURCE)
    trained = train(
        folder / "cache",
        folder / "run",
        dataset=town,
        features=load(f"{source}:Speed", "features")(),
        model=f"{source}:Telltale",
        losses={"forecast": 0},
        scenario_filter=ScenarioFilter(limit_total_scenarios=30),
        trainer=TrainerConfig(max_steps=1, batch_size=4),
    )
    return partial(MLPlanner, trained.checkpoint, plugins=(str(source),))


@pytest.fixture
def journal(tmp_path, monkeypatch):
    monkeypatch.setenv("JOURNAL", str(tmp_path / "journal"))
    return lambda: [json.loads(line) for line in Path(os.environ["JOURNAL"]).read_text().splitlines()]


def at_speeds(*speeds):
    return [episode(steps=4).with_ego(speed_mps=float(speed)) for speed in speeds]


@pytest.mark.parametrize("device", ["auto", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_it_drives_and_draws_as_one_process_does(town, checkpoint, tmp_path, monkeypatch, caplog, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    monkeypatch.setattr(dispatch, "local_gpus", lambda: 1)
    caplog.set_level(logging.INFO, "planner")
    episodes = load_episodes(town, ScenarioFilter(limit_total_scenarios=3, shuffle=True))
    planners = {kind.__name__: partial(kind, checkpoint, device) for kind in (MLPlanner, HybridPlanner)}
    alone, served = (
        simulate(episodes, planners, tmp_path / str(count), workers=Workers(count), lockstep=2, split="all")
        for count in (1, 2)
    )
    assert "1 GPU(s) for 2 worker(s)" in caplog.text
    for one, other in zip(alone, served, strict=True):
        assert other.summary["scored"] == 3
        for token in (each.scenario.token for each in episodes):
            expected, driven = one.rollout(token), other.rollout(token)
            np.testing.assert_allclose(driven.ego[:20, :2], expected.ego[:20, :2], rtol=0, atol=0.01)
            assert {"modes", "forecasts"} & set(driven.drawings.layers)
            assert set(driven.drawings.layers) == set(expected.drawings.layers)


def assert_two_gpus_serve_two_workers_each(telltale, folder, workers, journal, gpus):
    (run,) = simulate(at_speeds(*range(6, 22)), telltale, folder / "run", workers=workers, lockstep=2)
    assert run.summary["scored"] == 16
    teams = {(pid, gpu, frozenset(encoders)) for pid, gpu, encoders in journal()}
    assert sorted((gpu, len(team)) for _, gpu, team in teams) == [(gpu, 2) for gpu in gpus]
    assert {len(encoders) for *_, encoders in journal()} == {4}
    pids = {pid for server, _, team in teams for pid in (server, *team)} - {os.getpid()}
    assert len(pids) == 6
    wait_until(lambda: not any(map(is_running, pids)), 20)


def test_one_process_holds_each_gpu_and_joins_its_workers_batches(telltale, tmp_path, monkeypatch, journal):
    monkeypatch.setattr(dispatch, "local_gpus", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    assert_two_gpus_serve_two_workers_each(telltale, tmp_path, Workers(4), journal, "57")


@pytest.mark.xdist_group("ray")
@pytest.mark.long
def test_so_does_one_actor_of_ray(telltale, tmp_path, monkeypatch, journal):
    pytest.importorskip("ray")
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 2}')
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with ray_session(None, 2):
        assert_two_gpus_serve_two_workers_each(telltale, tmp_path, Workers(4, "ray"), journal, "01")


def test_a_crash_an_error_and_a_stuck_network_cost_one_scenario_each(telltale, tmp_path, monkeypatch):
    """The other worker waits for longer than the limit meanwhile."""
    monkeypatch.setattr(dispatch, "local_gpus", lambda: 1)
    episodes = at_speeds(3.25, 4.25, 5.25, 6, 7, 8)
    (run,) = simulate(episodes, telltale, tmp_path, workers=Workers(2), lockstep=3, time_limit_s=1)
    reasons = {failure.scenario: failure.reason for failure in run.failures}
    assert len(reasons) == 3 == run.summary["scored"], (reasons, results(run))
    for one, cause in zip(
        episodes, ("killed by signal 9", "too fast", "longer than its limit"), strict=False
    ):
        assert cause in reasons[one.scenario.token]
