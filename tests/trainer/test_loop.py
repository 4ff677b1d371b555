"""Limits, validation, streams and logs, in one process."""

import json
import math
import runpy
import sys
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
from torch.utils.data import DataLoader, DistributedSampler

from planner.support.errors import InputError
from planner.trainer import OptimizerConfig, ScheduleConfig
from tests.trainer.toys import Logging, Points, Regression, Scripted, history, saved, trainer


@pytest.mark.parametrize(
    ("settings", "validated", "reason"),
    [
        ({"max_epochs": 2}, [10, 20], "max_epochs"),
        ({"max_steps": 13}, [10, 13], "max_steps"),
        ({"max_time": 1e-9}, [1], "max_time"),
        ({"val_check_interval": 0.25}, [3, 5, 8, 10], "max_epochs"),
        ({"val_check_interval": 0.3}, [3, 6, 9, 10], "max_epochs"),
        ({"val_check_interval": 7, "max_epochs": 2}, [7, 14, 20], "max_epochs"),
        ({"val_every_epochs": 2, "max_epochs": 3}, [20, 30], "max_epochs"),
    ],
)
def test_when_validation_runs_and_that_every_stop_validates_and_saves(tmp_path, settings, validated, reason):
    result = trainer(tmp_path, **settings).fit(Regression(), Points(39), Points(5))
    assert list(history(tmp_path, "val/loss")) == validated
    assert (result.steps, result.stopped_by) == (validated[-1], reason)
    assert saved(tmp_path)["metrics"] == result.metrics
    assert result.metrics.keys() == {"val/loss", "val/ade"}


def test_plateau_and_early_stopping_on_a_plain_generator(tmp_path):
    result = trainer(
        tmp_path,
        val_check_interval=1,
        monitor="val/score",
        monitor_mode="max",
        min_improvement=0.5,
        early_stopping_patience=4,
        optimizer=OptimizerConfig(lr=1),
        schedule=ScheduleConfig(name="plateau", patience=2, gamma=0.5),
    ).fit(Scripted([1, 0, 2, 2.1, math.nan, 2, 2, 9]), Points(99).stream(4), Points(5).stream(2))
    assert (result.steps, result.stopped_by) == (7, "early_stopping")
    assert list(history(tmp_path, "train/lr").values()) == [1, 1, 1, 1, 1, 0.5, 0.5]
    assert len(history(tmp_path, "val/loss")) == 7


def test_the_schedule_spans_the_run(tmp_path):
    schedule = ScheduleConfig(name="cosine", final_factor=0.1)
    trainer(tmp_path, schedule=schedule, max_epochs=3, log_every_steps=1).fit(Regression(), Points(9))
    rates = history(tmp_path, "train/lr")
    assert [rates[step] for step in (1, 5, 9)] == pytest.approx([1e-3, 5.5e-4, 1e-4])


class NoLength:
    def __iter__(self):
        return Points(10).stream(4)

    def __len__(self):
        raise AssertionError("len() was called on a stream")


def test_a_stream_is_never_asked_for_its_length(tmp_path):
    settings = {"max_steps": 5, "schedule": ScheduleConfig(name="one_cycle"), "accumulate_batches": 2}
    result = trainer(tmp_path, **settings).fit(Regression(), NoLength(), NoLength())
    assert (result.steps, result.epochs) == (5, 2)


def test_a_generator_ends_the_run_when_it_is_spent(tmp_path, caplog):
    result = trainer(tmp_path, max_epochs=3).fit(Regression(), Points(10).stream(4))
    assert (result.steps, result.epochs, result.stopped_by) == (3, 1, "end_of_data")
    assert "gave nothing for epoch 1" in caplog.text


def test_a_distributed_sampler_is_told_the_epoch(tmp_path):
    rows = [{key: value[0] for key, value in batch.items()} for batch in Points(12).stream(1)]
    task, loader = Regression(), DataLoader(rows, 12, sampler=DistributedSampler(rows, 1, 0))
    trainer(tmp_path, max_epochs=2).fit(task, loader)
    assert task.seen[0] != task.seen[1]


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({"schedule": ScheduleConfig(name="cosine")}, NoLength(), "Set trainer.max_steps"),
        ({"val_check_interval": 0.5}, NoLength(), "Give a number of steps"),
        ({"limit_train_batches": 0.5}, NoLength(), "Give a count"),
        ({"devices": 2}, NoLength(), "cannot share out the train stream"),
        ({"devices": 2}, lambda rank, size: [], "that pickle"),
        ({"early_stopping_patience": 1}, Points(4), "needs validation"),
        ({}, [], "gave no samples"),
        ({}, 7, "must be Samples, an iterable"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, settings, data, message):
    task = Regression()
    with pytest.raises(InputError, match=message):
        trainer(tmp_path, **settings).fit(task, data)
    assert not task.seen


class Unreadable(Points):
    def batch(self, indices, seeds):
        raise InputError("shard 3 is cut short.")


@pytest.mark.slow
def test_a_loader_workers_input_error_keeps_its_message(tmp_path):
    with pytest.raises(InputError, match=r"^shard 3 is cut short\.$"):
        trainer(tmp_path, loader_workers=1).fit(Regression(), Unreadable(4))


def test_an_unknown_monitor_lists_the_names_and_loses_no_training(tmp_path):
    with pytest.raises(InputError, match=r"val/loss, val/ade\. Did you mean val/ade.*trainer\.resume=true"):
        trainer(tmp_path, monitor="val/ad").fit(Regression(), Points(8), Points(4))
    task = Regression()
    assert trainer(tmp_path, monitor="val/ade", resume=True).fit(task, Points(8), Points(4)).steps == 2
    assert not task.seen
    assert saved(tmp_path, "best.pt")["step"] == 2


def test_means_are_weighted_by_samples(tmp_path):
    data, still = Points(7), OptimizerConfig(name="sgd", lr=1e-30)
    expected = Regression().training_step(next(data.stream(7))).loss.item()
    result = trainer(tmp_path, batch_size=3, optimizer=still).fit(Regression(), data, data)
    assert result.metrics["val/loss"] == pytest.approx(expected, rel=1e-6)
    assert history(tmp_path, "train_epoch/loss") == {3: pytest.approx(expected, rel=1e-6)}


def test_a_nan_validation_is_reported_and_is_never_best(tmp_path):
    result = trainer(tmp_path).fit(Regression(), Points(4), Points(9, poisoned=[2]))
    assert math.isnan(result.metrics["val/loss"])
    assert math.isnan(history(tmp_path, "val/loss")[1])
    assert not (tmp_path / "checkpoints" / "best.pt").exists()


@pytest.mark.parametrize("name", ["loss", "lr"])
def test_a_log_may_not_replace_another(tmp_path, name):
    with pytest.raises(InputError, match=f"'{name}'"):
        trainer(tmp_path).fit(Logging({name: 1}, {}), Points(4))


def test_validation_leaves_frozen_layers_frozen_and_training_unchanged(tmp_path):
    weights = []
    for interval in (1, 1.0):
        task = Regression(noisy=True)
        task.model[1].eval()
        task.evaluate = lambda: {"draw": torch.rand(1)}
        trainer(tmp_path / str(interval), val_check_interval=interval).fit(task, Points(12), Points(4))
        assert task.model[1].num_batches_tracked == 0
        weights.append(task.model.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)


class Recorder(list):
    def log(self, step, metrics):
        self.append({"step": step, "epoch": 0, **metrics})


def test_train_and_val_share_a_graph_and_all_loggers_agree(tmp_path):
    recorder = Recorder()
    task = Logging({"error": {"train": 1}, "loss": {"xy": 3}}, {"error": {"val": 2}})
    trainer(tmp_path, [recorder]).fit(task, Points(4), Points(4))
    assert recorder == history(tmp_path)
    board = EventMultiplexer().AddRunsFromDirectory(str(tmp_path / "tensorboard")).Reload()

    def graph(tag):
        runs = [run for run, tags in board.Runs().items() if tag in tags["scalars"]]
        return {run: [(point.step, point.value) for point in board.Scalars(run, tag)] for run in runs}

    assert sorted(graph("error").values()) == [[(1, 1)], [(1, 1)], [(1, 2)]]
    assert graph("loss").keys() == {"train", "train_epoch", "val"}


def test_a_test_run_from_a_checkpoint(tmp_path):
    fitted = trainer(tmp_path).fit(Regression(), Points(20), Points(7))
    tested = trainer(tmp_path).test(Regression(), Points(7), tmp_path / "checkpoints" / "best.pt")
    assert tested == {name.replace("val/", "test/"): value for name, value in fitted.metrics.items()}
    assert json.loads((tmp_path / "test-metrics.jsonl").read_text()) == {"step": 5, "epoch": 0, **tested}


@pytest.mark.slow
def test_the_example_learns(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["classifier.py", str(tmp_path)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "classifier.py"), run_name="__main__")
    assert saved(tmp_path, "best.pt")["metrics"]["val/accuracy"] > 0.95


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    trainer("~/run").fit(Regression(), Points(4))
    assert (tmp_path / "run/checkpoints/last.pt").exists()
    assert "test/ade" in trainer("~/run").test(Regression(), Points(4), "~/run/checkpoints/last.pt")
