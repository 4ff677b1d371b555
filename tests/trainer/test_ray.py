"""Training on one real, local Ray."""

import os
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from planner.support.errors import InputError
from planner.support.ray_cluster import ray_session
from planner.trainer import load_checkpoint
from tests.trainer.ranks import run_on, wait_until
from tests.trainer.toys import Points, Regression, assert_same_weights, history, trainer

ray = pytest.importorskip("ray")
# The group's simulation test starts and stops a Ray first, so `cluster` shows that a process can start another.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]

SETTINGS = {"max_epochs": 2, "resume": True, "batch_size": 3, "log_every_steps": 1}


@pytest.fixture(scope="module")
def cluster():
    home = os.environ.get("HOME")
    with ray_session(None, cpus=3):
        assert os.environ.get("HOME") == home
        yield
    assert not ray.is_initialized()


def data():
    return Points(61, jitter=0.1), Points(7)


def fit_locally(folder, max_steps=None):
    return trainer(folder, **SETTINGS | {"max_steps": max_steps}).fit(Regression(), *data())


class SignalDriver:
    """Sends the driver SIGTERM at step 12, and waits until the driver has passed the request on."""

    def __init__(self, folder):
        self.folder, self.pid = folder, os.getpid()

    def log(self, step, metrics):
        if step == 12:
            os.kill(self.pid, signal.SIGTERM)
            wait_until(lambda: any(self.folder.glob(".ray-*/stop")))


def test_a_local_ray_is_on_loopback_and_its_processes_find_the_bootstrap_file(cluster):
    def look():
        return ray.util.get_node_ip_address(), (Path.home() / "ray_bootstrap_config.yaml").exists()

    assert ray.get(ray.remote(look).remote()) == ("127.0.0.1", True)


@pytest.mark.long
def test_a_stretch_of_a_run_on_ray_changes_nothing(cluster, tmp_path):
    """Steps 3 to 13 run on Ray: from mid-epoch, through the validation at step 11, until SIGTERM."""
    folder = tmp_path / "mixed"
    run_on(2, fit_locally, folder, 2)
    on_ray = trainer(folder, [SignalDriver(folder)], "ray", devices=2, **SETTINGS).fit(Regression(), *data())
    assert (on_ray.interrupted, on_ray.steps) == (True, 13)
    alone = trainer(tmp_path, batch_size=7).test(
        Regression(), Points(7), folder / "checkpoints/last-previous.pt"
    )
    assert on_ray.metrics["val/ade"] == pytest.approx(alone["test/ade"], rel=1e-6)

    assert run_on(2, fit_locally, folder) == run_on(2, fit_locally, tmp_path / "local")
    assert_same_weights(folder, tmp_path / "local")


def train_from_shards(folder):
    """The second epoch has an empty output folder, so it goes on from the checkpoint that Ray holds."""
    import ray.train

    shard = ray.train.get_dataset_shard("train").iter_torch_batches(batch_size=4)
    for epochs in (1, 2):
        trainer(folder / str(epochs), max_epochs=epochs, resume=True, batch_size=3).fit(
            Regression(), shard, Points(7)
        )


def test_inside_a_users_torch_trainer(cluster, tmp_path):
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    points = Points(40)
    columns = zip(points.x, points.y.astype(np.float32), range(40), strict=True)
    rows = ray.data.from_items([{"x": x, "y": y, "id": i} for x, y, i in columns], override_num_blocks=2)
    result = TorchTrainer(
        partial(train_from_shards, tmp_path),
        datasets={"train": rows},
        scaling_config=ScalingConfig(num_workers=2),
        run_config=RunConfig(storage_path=str(tmp_path / "ray")),
    ).fit()

    assert (result.metrics["step"], result.metrics["epoch"]) == (10, 1)
    assert list(history(tmp_path / "2", "val/loss")) == [10]
    checkpoint = Path(result.checkpoint.path, "last.pt")
    assert load_checkpoint(checkpoint)["step"] == 10
    alone = trainer(tmp_path, batch_size=7).test(Regression(), Points(7), checkpoint)
    assert result.metrics["val/ade"] == pytest.approx(alone["test/ade"], rel=1e-6)


def test_a_missing_ray_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match="`ray` extra"), ray_session(None, 1):
        pass
