"""Batches on their way from worker processes to the step."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import weakref
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from planner.support.signals import STOP_SIGNALS
from planner.trainer import TrainerConfig
from planner.trainer.data_loaders import loader_workers
from planner.trainer.distributed import ProcessGroup
from planner.trainer.loading import load_locally, prefetched
from planner.trainer.sampling import BatchPlan
from tests.conftest import ROOT

CPU = torch.device("cpu")
Pair = namedtuple("Pair", "first second")


class Made:
    def __init__(self, make):
        self.make = make

    def __len__(self):
        return 7

    def batch(self, indices, seeds):
        return self.make(int(indices[0]))


def steps_of(make, workers):
    rows = np.arange(7)
    return load_locally(
        BatchPlan(Made(make), rows, rows, None, 1, 1, None, rank=0, processes=1), workers, CPU
    )


def odd_tensors(index):
    large = torch.arange(1_000_000.0) + index
    return {
        "large": large,
        "part": large[5:9],
        "transposed": torch.arange(6).view(2, 3).T,
        "kinds": [torch.ones(3, dtype=kind) for kind in (torch.bfloat16, torch.bool, torch.complex64)],
        "pair": Pair(torch.tensor(index), torch.zeros(2, 0)),
        "sparse": torch.eye(2).to_sparse(),
        "array": np.arange(index + 1),
    }


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 3, 9])
def test_workers_give_the_same_batches_in_the_same_order(workers):
    sent = list(steps_of(odd_tensors, workers))
    torch.testing.assert_close(sent, list(steps_of(odd_tensors, 0)), rtol=0, atol=0, check_stride=True)
    assert isinstance(sent[0][0]["pair"], Pair)
    assert multiprocessing.active_children() == []


@pytest.mark.slow
def test_workers_do_not_repeat_each_others_random_draws():
    draws = [batch for [batch] in steps_of(lambda _: np.random.rand() + torch.rand(()).item(), 3)]  # noqa: NPY002
    assert len(set(draws)) == 7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda index: 1 // (index - 3), ZeroDivisionError, "In a loader worker"),
        (lambda index: lambda: index, AttributeError, "pickle|local object"),
        (lambda _: os.kill(os.getpid(), signal.SIGKILL), ChildProcessError, "worker was killed by signal 9"),
    ],
)
def test_a_worker_that_fails_ends_the_epoch_with_the_cause(make, kind, message):
    with pytest.raises(kind, match=message):
        list(steps_of(make, 2))
    assert multiprocessing.active_children() == []


@pytest.mark.slow
@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_a_worker_outlasts_a_stop_signal(number):
    def make(index):
        os.kill(os.getpid(), number)
        return index

    assert list(steps_of(make, 2)) == [[index] for index in range(7)]


@pytest.mark.slow
def test_an_epoch_that_is_left_early_leaves_no_worker_and_no_socket():
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    steps = steps_of(odd_tensors, 2)
    next(steps)
    steps.close()
    assert (multiprocessing.active_children(), len(os.listdir("/dev/fd"))) == ([], before)  # noqa: PTH208


@pytest.mark.slow
def test_a_worker_lets_go_of_the_batches_that_it_has_sent():
    sent = []

    def make(_):
        gc.disable()
        held = sum(tensor() is not None for tensor in sent)
        sent.append(weakref.ref(tensor := torch.ones(2)))
        return held, tensor

    assert [held for [(held, _)] in steps_of(make, 1)] == [0] * 7


@pytest.mark.slow
def test_batches_need_no_shared_memory():
    """A limit on the size of files holds for those of /dev/shm too, and takes no privileges."""
    code = (
        "import resource; from tests.trainer.test_loading import *\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (65536, 65536))\n"
        "print(len(list(steps_of(odd_tensors, 2))))"
    )
    done = subprocess.run(
        [sys.executable, "-Bc", code], cwd=ROOT, capture_output=True, text=True, timeout=120
    )
    assert done.stdout == "7\n", done.stderr


def test_the_following_step_is_moved_before_this_one_is_run():
    moved = []

    class Batch(int):
        def to(self, device, non_blocking):
            moved.append(self)
            return self

    steps = prefetched(steps_of(Batch, 0), CPU)
    assert (next(steps), moved) == (([0], True), [0, 1])
    assert [next(steps) for _ in range(7)][-2:] == [([6], False), ([], False)]


@pytest.mark.parametrize(
    ("device", "asked", "cores", "expected"),
    [
        ("cpu", None, 16, 0),
        ("cpu", 3, 1, 3),
        ("cuda", 0, 16, 0),
        *(("cuda", None, *pair) for pair in ((1, 1), (6, 5), (64, 8))),
    ],
)
def test_on_a_gpu_the_workers_default_to_what_the_cores_allow(device, asked, cores, expected, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert ProcessGroup(CPU).own_cores() == 1
    group = SimpleNamespace(device=torch.device(device), own_cores=lambda: cores)
    assert loader_workers(TrainerConfig(loader_workers=asked), group) == expected
