"""The choice of devices. PyTorch is told that it has GPUs, and nothing is run on them."""

import logging
import os
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from planner import InputError, train
from planner.trainer import Trainer, TrainerConfig
from planner.trainer.devices import log_device, take_device, uses_cuda
from planner.trainer.distributed import join_group
from planner.trainer.runtime import kernel_settings
from tests.trainer.ranks import run_on
from tests.trainer.toys import Points, Regression


def pretend(monkeypatch, cards):
    """Shows this process the GPUs with these serial numbers."""
    current = [0]
    for name, value in {
        "is_available": lambda: bool(cards),
        "device_count": lambda: len(cards),
        "set_device": current.append,
        "current_device": lambda: current[-1],
        "get_device_name": lambda: "A100",
        "get_device_properties": lambda device: SimpleNamespace(uuid=cards[device.index]),
    }.items():
        monkeypatch.setattr(torch.cuda, name, value)


@pytest.mark.parametrize(
    ("accelerator", "devices", "by_gpus"),
    [
        ("auto", 1, {0: False, 1: True, 8: True}),
        ("auto", 8, {0: False, 1: "devices=8, but this machine has 1 GPU", 8: True}),
        ("cuda", 1, {0: "no GPU is found", 1: True, 8: True}),
        ("cuda", 8, {0: "no GPU is found", 1: "has 1 GPU", 8: True}),
        ("cpu", 8, {0: False, 1: False, 8: False}),
    ],
)
def test_the_choice_for_0_1_and_8_gpus(accelerator, devices, by_gpus):
    config = TrainerConfig(accelerator=accelerator, devices=devices)
    for gpus, expected in by_gpus.items():
        if isinstance(expected, str):
            with pytest.raises(InputError, match=expected):
                uses_cuda(config, gpus, devices)
        else:
            assert uses_cuda(config, gpus, devices) is expected


@pytest.mark.parametrize(("gpus", "indices"), [(0, [None] * 8), (1, [0] * 8), (8, list(range(8)))])
def test_a_rank_takes_the_gpu_of_its_number_or_the_one_that_it_sees(monkeypatch, gpus, indices):
    pretend(monkeypatch, range(gpus))
    assert [take_device(TrainerConfig(), rank).index for rank in range(8)] == indices


def join_with(cards_by_rank):
    os.environ["LOCAL_RANK"] = os.environ["RANK"]
    dist.init_process_group("gloo")
    pretend(pytest.MonkeyPatch(), cards_by_rank[dist.get_rank()])
    with join_group(TrainerConfig()) as group:
        return str(group.device)


@pytest.mark.slow
def test_launched_ranks_may_each_see_one_gpu_but_not_the_same_one():
    assert run_on(2, join_with, ["ab", "ab"]) == ["cuda:0", "cuda:1"]
    assert run_on(2, join_with, ["a", "b"]) == ["cuda:0", "cuda:0"]
    with pytest.raises(InputError, match="started 2 processes, but they have 1 GPU"):
        run_on(2, join_with, ["a", "a"])


@pytest.mark.parametrize(("gpus", "cause"), [(0, "no GPU is found"), (1, "has 1 GPU")])
@pytest.mark.parametrize("executor", ["local", "ray"])
def test_the_gpu_recipe_stops_before_caching_without_its_gpus(
    cli, town_root, tmp_path, monkeypatch, gpus, cause, executor
):
    pretend(monkeypatch, range(gpus))
    status, text = cli("train", "recipe=nuplan", f"data.root={town_root}", f"executor={executor}")
    assert (status, cause in text) == (2, True), text
    assert not (tmp_path / "cache").exists()


def test_one_process_without_its_gpu_stops_before_caching(town, tmp_path, monkeypatch):
    pretend(monkeypatch, [])
    with pytest.raises(InputError, match="no GPU is found"):
        train(tmp_path / "cache", tmp_path, dataset=town, trainer=TrainerConfig(accelerator="cuda"))
    assert not (tmp_path / "cache").exists()


def test_training_names_its_device(tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "planner")
    Trainer(TrainerConfig(max_steps=1, accelerator="cpu"), tmp_path).fit(Regression(), Points(4))
    pretend(monkeypatch, range(8))
    log_device(TrainerConfig(precision="bf16"), True, 8)
    assert caplog.messages == ["Device: cpu, 1 process, in fp32.", "Device: cuda, 8 GPUs (A100), in bf16."]


@pytest.mark.parametrize(("tf32", "inside"), [(True, "tf32"), (False, "ieee")])
@pytest.mark.parametrize("users", ["tf32", "ieee"])
def test_tf32_is_switched_beside_the_users_own_setting(request, tf32, inside, users):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = users
    with kernel_settings(TrainerConfig(tf32=tf32), torch.device("cuda")):
        assert matmul.fp32_precision == torch.backends.cudnn.conv.fp32_precision == inside
        assert torch.get_float32_matmul_precision() == ("high" if tf32 else "highest")
    assert matmul.fp32_precision == users
