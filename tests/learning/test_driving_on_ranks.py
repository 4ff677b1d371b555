"""Closed-loop validation and rollouts on real ranks, on generated logs."""

import json
import os
import signal
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from planner import ClosedLoop, RolloutTraining, ScenarioFilter, Workers, load_model, train
from planner.learning import closed_loop
from planner.learning.closed_loop import ClosedLoopValidation, ScenarioSource
from planner.learning.dagger import rounds
from planner.support.arrays import map_arrays
from planner.trainer import TrainerConfig
from planner.trainer.distributed import PeerError, ProcessGroup, join_group
from planner.trainer.evaluation import Interrupted
from tests.cli.launchers import PLANNER, records, running, torchrun
from tests.trainer.ranks import PATIENCE_S, is_running, run_on, started, wait_until
from tests.trainer.toys import assert_same_run, saved

pytestmark = pytest.mark.slow

CPU = TrainerConfig(accelerator="cpu")
TINY = {"width": 8, "lane_blocks": 1, "fusion_layers": 1}


def as_on_a_gpu(patch=setattr):
    """The network stays in its rank, which serves two workers even for a few scenarios."""
    patch(closed_loop, "_FEWEST_A_WORKER", 1)
    for module in (closed_loop, rounds):
        patch(module, "is_accelerator", lambda _: True)


def validate(town, checkpoint, served=False, trouble=None):
    """The scores, and the sizes of the batches that this rank's model saw."""
    if served:
        as_on_a_gpu()
    model, sizes = load_model(checkpoint), set()
    for weights in (*model.speed_head.parameters(), *model.path_head.parameters()):
        weights.data *= 0.01
    list(model.speed_head.parameters())[-1].data[:] = -1  # it brakes straight ahead, which sometimes scores
    model.register_forward_pre_hook(lambda _, given: sizes.add(given[0].num_graphs))
    sources = [ScenarioSource(town, ScenarioFilter())]
    validation = ClosedLoopValidation(model, sources, ClosedLoop(scenarios=4), Workers(4), seed=0)
    with join_group(CPU) as group:
        if trouble == "error" and group.rank == 1:
            closed_loop.cut_episodes = lambda *_: 1 / 0
        if trouble == "death" and group.rank == 1:
            model.register_forward_pre_hook(lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        return validation(group, lambda: trouble == "stop" and group.rank == 1), max(sizes, default=0)


def test_ranks_divide_the_scenarios_and_the_score_stays_the_same(town, checkpoint):
    ((alone, size),) = run_on(1, validate, town, checkpoint)
    assert size == 4 and alone["closed_loop"]["failed"] == 0 and 0 < alone["closed_loop"]["score"] < 1
    for served in (False, True):
        (scores, first), (_, second) = run_on(2, validate, town, checkpoint, served)
        assert first == second == 2
        assert scores["closed_loop"] == pytest.approx(alone["closed_loop"], abs=1e-4)


@pytest.mark.parametrize(
    ("trouble", "kinds"), [("stop", [Interrupted] * 2), ("error", [ZeroDivisionError, PeerError])]
)
def test_a_stop_or_an_error_on_one_rank_ends_the_validation_on_all(town, checkpoint, trouble, kinds):
    with started(2, partial(validate, trouble=trouble), town, checkpoint) as ranks:
        assert [type(outcome) for outcome in ranks.outcomes()] == kinds


def test_no_rank_waits_for_one_that_died(town, checkpoint):
    with started(2, partial(validate, trouble="death"), town, checkpoint) as ranks:
        assert ranks.pipes[0].poll(PATIENCE_S)
        assert isinstance(ranks.pipes[0].recv(), RuntimeError)


def test_validations_keep_their_workers_and_drive_with_the_latest_weights(town, checkpoint, monkeypatch):
    as_on_a_gpu(monkeypatch.setattr)
    model, group = load_model(checkpoint), ProcessGroup(torch.device("cpu"))
    validation = ClosedLoopValidation(
        model, [ScenarioSource(town, ScenarioFilter())], ClosedLoop(scenarios=2), Workers(2), seed=0
    )

    def failures_and_workers():
        failed = validation(group, lambda: False)["closed_loop"]["failed"]
        return failed, [client._process.pid for client in validation._started[0]._supervisor.children]

    failed, pids = failures_and_workers()
    assert (failed, len(pids)) == (0, 2)
    model.norm.weight.data[:] = torch.nan
    assert failures_and_workers() == (2, pids)
    validation.close()
    assert not any(map(is_running, pids))


def fit(town, folder, served=False, accelerator="cpu", own_disks=False):
    if served:
        as_on_a_gpu()
    return train(
        folder.parent / "cache",
        folder / os.environ["RANK"] if own_disks else folder,
        dataset=town,
        scenario_filter=ScenarioFilter(limit_total_scenarios=60),
        model_settings=TINY,
        rollouts=RolloutTraining(at_steps=(0,), scenarios=4),
        trainer=replace(CPU, accelerator=accelerator, max_steps=1, batch_size=4),
        workers=Workers(4 if served else 1),
    ).steps


def assert_same_states(folder, other, atol):
    (ours, header), (theirs, expected) = (map_arrays(one / "rollouts/step=0.npz") for one in (folder, other))
    assert header["drives"] == expected["drives"] and len(header["drives"]) == 4
    assert ours.keys() == theirs.keys()
    for key in ours:
        np.testing.assert_allclose(ours[key], theirs[key], rtol=0, atol=atol)


@pytest.fixture(scope="module")
def on_one_cpu(town, tmp_path_factory):
    fit(town, folder := tmp_path_factory.mktemp("alone") / "run")
    return folder


def test_ranks_that_serve_their_workers_reach_the_states_of_one_process(town, on_one_cpu, tmp_path):
    run_on(2, fit, town, tmp_path / "run", True)
    assert_same_states(tmp_path / "run", on_one_cpu, atol=1e-3)


def test_ranks_with_a_disk_each_all_store_the_whole_round(town, on_one_cpu, tmp_path):
    run_on(2, partial(fit, own_disks=True), town, tmp_path / "run")
    for rank in "01":
        assert_same_states(tmp_path / "run" / rank, on_one_cpu, atol=0)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gpu_serves_validation_and_rollouts(town, tmp_path):
    result = train(
        tmp_path / "cache",
        tmp_path / "run",
        dataset=town,
        scenario_filter=ScenarioFilter(limit_total_scenarios=120),
        model_settings=TINY,
        closed_loop=ClosedLoop(scenarios=16),
        rollouts=RolloutTraining(at_steps=(1,), scenarios=16),
        trainer=TrainerConfig(accelerator="cuda", max_steps=2, batch_size=4),
        workers=Workers(2),
    )
    assert result.metrics["val/closed_loop/failed"] == 0
    assert len(map_arrays(tmp_path / "run/rollouts/step=1.npz")[1]["drives"]) == 16


RECIPE = [
    *("train", "recipe=nuplan", "trainer.accelerator=cpu", "trainer.devices=2", "trainer.compile=false"),
    *("model.width=8", "model.lane_width=8", "model.lane_blocks=1", "model.fusion_layers=1"),
    *("features.lane_radius_m=30", "scenario_filter.limit_total_scenarios=120", "sampling.val_fraction=1"),
    *("trainer.batch_size=4", "trainer.loader_workers=0", "trainer.precision=fp32", "workers=2"),
    *("trainer.max_steps=9", "trainer.val_check_interval=3", "trainer.log_every_steps=1"),
    *("closed_loop.scenarios=2", "rollouts.at_steps=[2,7]", "rollouts.scenarios=2"),
    *(
        "sampling.generated_worlds=3",
        "fine_tuning.rounds=1",
        "fine_tuning.scenarios=2",
        "fine_tuning.minibatches=1",
    ),
]


@pytest.mark.timeout(900)
def test_the_recipe_validates_drives_stops_and_resumes_exactly_on_two_ranks(town_root, tmp_path, cli):
    keys, run = [*RECIPE, f"data.root={town_root}", "cache.path=cache"], Path("stopped")
    with running([*PLANNER, *keys, "output_dir=stopped"], tmp_path, "first") as first:
        wait_until(lambda: first.poll() is not None or (run / "rollouts/step=2.npz").exists())
        first.terminate()
        assert first.wait(PATIENCE_S) == 130, Path("first").read_text()
    assert 2 <= saved(run)["step"] < 7
    stored = (run / "rollouts/step=2.npz").stat().st_mtime_ns

    for command, folder in ((PLANNER, "stopped"), (torchrun(2), "whole")):
        with running([*command, *keys, f"output_dir={folder}"], tmp_path, "log") as process:
            assert process.wait(PATIENCE_S) == 0, Path("log").read_text()
    assert_same_run(run, Path("whole"))
    assert_same_run(run / "fine_tuned", Path("whole/fine_tuned"))
    assert [one["step"] for one in records(run) if one.get("val/closed_loop/failed") == 0] == [3, 6, 9]
    assert (run / "rollouts/step=2.npz").stat().st_mtime_ns == stored
    assert (run / "rollouts/step=7.npz").exists()

    driver = "planner=ml", f"planner.checkpoint={run}/checkpoints/best.pt", "output_dir=driven"
    status, printed = cli("simulate", keys[-2], *driver, "scenario_filter.limit_total_scenarios=1")
    assert status == 0 and json.loads(Path("driven/summary.json").read_text())["scored"] == 1, printed
