"""Several real processes: agreeing, and failing, together."""

import json
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from logging.handlers import BufferingHandler
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from planner.support.errors import InputError
from planner.support.ray_cluster import LOOPBACK_INTERFACE
from planner.trainer import OptimizerConfig, gather, is_main_process
from tests.trainer.ranks import PATIENCE_S, free_port, is_running, run_on, started, wait_until
from tests.trainer.toys import Points, Regression, assert_same_weights, history, saved, trainer

TENSORS = [  # a row is one call, with a tensor for each of three ranks
    [torch.tensor(1.5), torch.tensor(2), torch.tensor(True)],
    [torch.tensor([True, False, True]), torch.zeros(0, dtype=torch.bool), torch.tensor([False])],
    [torch.zeros(0, 3), torch.arange(6.0).view(2, 3).T, torch.ones(1, 2, 2, dtype=torch.bfloat16)],
    [torch.zeros(0), torch.zeros(2, 0, dtype=torch.int16), torch.zeros(0, dtype=torch.float64)],
    [torch.tensor([2**62 + 1]), torch.tensor([1j]), torch.ones(1).expand(4)],
]


def gather_everything():
    from torchmetrics import CatMetric  # slow, and every started rank imports this module

    dist.init_process_group("gloo")
    rank, pair = dist.get_rank(), dist.new_group([0, 2])
    metric = CatMetric(dist_sync_fn=gather)
    metric.update(torch.full([rank + 1], float(rank)))
    among_pair = gather(torch.tensor(rank), pair) if rank != 1 else None
    return [gather(row[rank]) for row in TENSORS], metric.compute().tolist(), among_pair, is_main_process()


@pytest.mark.slow
def test_gather_keeps_shapes_and_dtypes():
    for rank, (gathered, joined, among_pair, is_main) in enumerate(run_on(3, gather_everything)):
        torch.testing.assert_close(gathered, TENSORS, rtol=0, atol=0)
        assert joined == [0, 1, 1, 2, 2, 2]
        assert among_pair == (None if rank == 1 else [0, 2])
        assert is_main == (rank == 0)


def test_gather_without_a_group():
    torch.testing.assert_close(gather(TENSORS[2][1]), [TENSORS[2][1]])


def fit_points(folder, batch_size):
    """The last step has one sample, so one rank sits it out. Only rank 0 starts from the seeded weights."""
    task = Regression()
    if not is_main_process():
        torch.nn.init.zeros_(task.model[0].weight)
    settings = {"batch_size": batch_size, "optimizer": OptimizerConfig(lr=0.01)}
    trainer(folder, max_epochs=2, **settings).fit(task, Points(41, jitter=0.1), Points(7))


@pytest.mark.slow
def test_two_processes_at_batch_b_follow_one_at_2b(tmp_path):
    run_on(2, fit_points, tmp_path / "two", 4)
    fit_points(tmp_path / "one", 8)
    assert_same_weights(tmp_path / "two", tmp_path / "one", tolerance=1e-6)
    for two, one in zip(history(tmp_path / "two"), history(tmp_path / "one"), strict=True):
        assert two == pytest.approx(one, rel=1e-5)


@pytest.mark.slow
def test_two_torchrun_nodes_train_together_without_shared_storage(tmp_path):
    code = (
        "import sys; from tests.trainer.toys import *; from planner.trainer import OptimizerConfig\n"
        "for steps in (5, 12): trainer(sys.argv[1], max_steps=steps, resume=True, "
        "optimizer=OptimizerConfig(lr=0.01)).fit(Regression(), Points(41, jitter=0.1), Points(7))"
    )
    torchrun = f"-m torch.distributed.run --nnodes=2 --master-addr=127.0.0.1 --master-port={free_port()}"
    nodes = [
        subprocess.Popen(
            [
                sys.executable,
                *f"{torchrun} --local-addr=127.0.0.1 --node-rank={node} --no-python".split(),
                *(sys.executable, "-c", code, tmp_path / str(node)),
            ],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE},
        )
        for node in (0, 1)
    ]
    try:
        assert [node.wait(PATIENCE_S) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert not (tmp_path / "1").exists()
    fit_points(tmp_path / "one", 8)
    assert_same_weights(tmp_path / "0", tmp_path / "one", tolerance=1e-6)


def nine_batches(rank, size):
    return list(Points(36).stream(4))[rank::size]


def only_rank_one(rank, size):
    return Points(5 * rank).stream(2)


def fit_unevenly(folder):
    messages, task, spoilt = BufferingHandler(99), Regression(), Regression(noisy=True)
    logging.getLogger("planner").addHandler(messages)
    result = trainer(folder / "streams", max_epochs=2).fit(task, nine_batches, only_rank_one)
    skipped = trainer(folder / "spoilt", shuffle=False).fit(spoilt, Points(24, poisoned=[11])).skipped_steps
    text = [record.getMessage() for record in messages.buffer]
    return result, task.seen, skipped, text, [task.model.state_dict(), spoilt.model.state_dict()]


@pytest.mark.slow
def test_uneven_streams_and_one_ranks_bad_batch(tmp_path):
    results, seen, skipped, messages, weights = zip(*run_on(2, fit_unevenly, tmp_path), strict=True)
    assert (results[0], results[0].steps, [len(batches) for batches in seen]) == (results[1], 10, [10, 8])
    assert skipped == (1, 1)
    assert any(text.endswith("Samples: point-9, point-11, point-13, point-15") for text in messages[0])
    torch.testing.assert_close(*weights, rtol=0, atol=0)


class Failing(Regression):
    """Rank 1 fails at its second validation batch, after each rank has listed its processes."""

    def __init__(self, folder, how):
        super().__init__()
        self.folder, self.how, self.validated = folder, how, 0

    def validation_step(self, batch):
        self.validated += 1
        if self.validated == 1:
            pids = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
            (self.folder / f"pids-{dist.get_rank()}").write_text(json.dumps(pids))
        elif dist.get_rank() == 1:
            (self.folder / "failed").touch()
            if self.how == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.how == "parent is killed":
                time.sleep(600)
            raise (InputError if self.how == "refuses" else KeyError)("no such lane")
        return super().validation_step(batch)


def fit_failing(folder, how, devices=1):
    trainer(folder, devices=devices, loader_workers=1).fit(Failing(folder, how), Points(8), Points(80))


def assert_all_ended_within_a_minute(folder):
    pids = [pid for path in folder.glob("pids-*") for pid in json.loads(path.read_text())]
    assert len(pids) == 4
    wait_until(lambda: not any(map(is_running, pids)))
    assert time.time() - (folder / "failed").stat().st_mtime < 60


@pytest.mark.slow
@pytest.mark.parametrize("how", ["raises", "refuses"])
def test_in_a_joined_group_every_rank_shows_the_failing_ranks_error(tmp_path, how):
    with started(2, fit_failing, tmp_path, how) as ranks:
        errors = ranks.outcomes()
        assert_all_ended_within_a_minute(tmp_path)
    assert all("no such lane" in str(error) for error in errors)
    assert all(isinstance(error, InputError) == (how == "refuses") for error in errors)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "kind", "message"),
    [
        ("raises", KeyError, r"no such lane'\nOn rank 1"),
        ("dies", ChildProcessError, "Rank 1 was killed by signal 9"),
    ],
)
def test_when_one_started_rank_fails_all_end_with_its_error(tmp_path, how, kind, message):
    with pytest.raises(kind, match=message):
        fit_failing(tmp_path, how, devices=2)
    assert_all_ended_within_a_minute(tmp_path)
    assert saved(tmp_path)["step"] == 1


@pytest.mark.slow
def test_started_ranks_do_not_outlive_a_killed_parent(tmp_path):
    with started(1, fit_failing, tmp_path, "parent is killed", 2):
        wait_until((tmp_path / "failed").exists)
    assert_all_ended_within_a_minute(tmp_path)


def fit_for_ever(folder):
    task, batches = Regression(), list(Points(16).stream(4))
    return trainer(folder, devices=2, max_epochs=10**6).fit(task, batches, batches), task.model.state_dict()


@pytest.mark.slow
def test_sigterm_to_the_parent_saves_all_ranks(tmp_path):
    with started(1, fit_for_ever, tmp_path) as ranks:
        wait_until((tmp_path / "checkpoints" / "best.pt").exists)
        ranks.processes[0].terminate()
        [(result, weights)] = ranks.outcomes()
    assert (result.interrupted, result.steps) == (True, saved(tmp_path)["step"])
    torch.testing.assert_close(weights, saved(tmp_path)["model"], rtol=0, atol=0)
    assert next(iter(history(tmp_path, "val/loss"))) == 2  # four batches were dealt out, not copied
