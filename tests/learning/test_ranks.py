"""Preparing a training once, on two real ranks."""

import os
from functools import partial

import pytest

from planner import InputError, Workers
from planner.learning.ranks import once
from planner.trainer import TrainerConfig
from planner.trainer.distributed import join_group
from planner.trainer.evaluation import Interrupted
from tests.trainer.ranks import run_on, started


def rank_of(item):
    return int(os.environ["RANK"]) + 0 // item


def survey(workers):
    return os.environ["RANK"], workers.size, dict(workers.run(rank_of, range(7)))


def prepare(folder, count, work=survey, stopper=None):
    with join_group(TrainerConfig(accelerator="cpu")) as group:
        folder = folder / str(group.rank) if folder.name == "local" else folder
        return once(group, Workers(count), folder, work, lambda: group.rank == stopper)


@pytest.mark.slow
def test_rank_0_leads_and_both_take_tasks_within_the_machines_workers(tmp_path):
    for leader, size, results in run_on(2, prepare, tmp_path, 2):
        assert (leader, size) == ("0", 2)
        assert isinstance(results.pop(0), ZeroDivisionError)
        assert results == {item: item % 2 for item in range(1, 7)}


def size_of(workers):
    return workers.size


def test_ranks_divide_the_cores(tmp_path):
    assert run_on(2, prepare, tmp_path, None, size_of) == [max(Workers(None).size // 2, 1) * 2] * 2


def test_ranks_with_a_disk_each_prepare_their_own(tmp_path):
    for rank, (leader, _, results) in enumerate(run_on(2, prepare, tmp_path / "local", 2)):
        assert (leader, results[1], results[2]) == (str(rank), rank, rank)


def refuse(workers):
    next(workers.run(rank_of, range(7)))
    raise InputError("nothing to cache")


@pytest.mark.parametrize(("call", "kind"), [({"work": refuse}, InputError), ({"stopper": 1}, Interrupted)])
def test_an_error_or_a_stop_ends_the_work_on_all(tmp_path, call, kind):
    with started(2, partial(prepare, **call), tmp_path, 2) as ranks:
        assert [type(outcome) for outcome in ranks.outcomes()] == [kind] * 2
