"""The clock is one that the data and the task move on, so every figure is known exactly."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from planner.support import progress
from planner.trainer import throughput
from planner.trainer.distributed import ProcessGroup
from planner.trainer.output import OutputFolder
from planner.trainer.training import Epoch
from tests.trainer.ranks import run_on
from tests.trainer.toys import TIMINGS, Logging, Points, Regression, history, trainer


class Clock:
    now = 0.0

    @classmethod
    def perf_counter(cls):
        return cls.now


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(throughput, "time", Clock)
    monkeypatch.setattr(ProcessGroup, "own_cores", lambda _: 8)


class SlowPoints(Points):
    def batch(self, indices, seeds):
        Clock.now += self.batch_s
        return super().batch(indices, seeds)


class SlowTask(Regression):
    """A step takes a second, and the first a minute more. So does a validation."""

    def training_step(self, batch):
        Clock.now += 1 if self.seen else 61
        return super().training_step(batch)

    def evaluate(self):
        Clock.now += 60
        return {}


class SlowHook:
    steps = (7,)

    def __call__(self, pause):
        Clock.now += 60


class Recorder(dict):
    def log(self, step, metrics):
        if "train/loss" in metrics:
            self[step] = [metrics.get(name) for name in TIMINGS]


def test_the_speed_reaches_the_progress_line_and_loggers_but_not_the_file(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(progress, "PLAIN_LINE_EVERY_S", -1)
    recorder = Recorder()
    result = trainer(tmp_path, [recorder], max_steps=6, log_every_steps=3).fit(
        SlowTask(), SlowPoints(80, batch_s=3)
    )
    assert recorder == {3: [1, 0.75], 6: [1, 0.75]}
    assert (result.samples_per_s, result.loader_wait) == (1, 0.75)
    assert "1 samples/s, loader wait 75%" in capsys.readouterr().err
    board = EventAccumulator(str(tmp_path / "tensorboard/train")).Reload()
    assert [board.Scalars(tag)[0].value for tag in ("samples_per_s", "loader_wait")] == [1, 0.75]
    assert not any(name in record for record in history(tmp_path) for name in TIMINGS)


def test_start_up_validation_checkpoints_and_hooks_are_not_training_time(tmp_path, monkeypatch):
    def slow_save(*arguments, save=OutputFolder.save):
        Clock.now += 60
        return save(*arguments)

    monkeypatch.setattr(OutputFolder, "save", slow_save)
    settings = {"val_check_interval": 5, "checkpoint_every_steps": 3, "log_every_steps": 4, "resume": True}
    for steps in (9, 18):
        recorder = Recorder()
        result = trainer(tmp_path, [recorder], max_steps=steps, **settings).fit(
            SlowTask(), SlowPoints(24, batch_s=0), SlowPoints(4, batch_s=60), hook=SlowHook()
        )
        assert (result.samples_per_s, result.loader_wait) == (4, 0)
        assert recorder[steps] == [4, 0]
    assert recorder[10] == [None, None]  # the first step after resuming


def test_a_single_step_has_no_speed(tmp_path):
    result = trainer(tmp_path, max_steps=1).fit(SlowTask(), Points(8))
    assert result.samples_per_s is result.loader_wait is None


def test_a_tasks_own_log_of_that_name_stands(tmp_path):
    class Own(Logging, SlowTask):
        pass

    trainer(tmp_path, [recorder := Recorder()]).fit(Own({"samples_per_s": 7}, {}), Points(8))
    assert recorder == {2: [7, 0]}


@pytest.mark.parametrize(
    ("case", "hints"),
    [("long wait", 1), ("short wait", 0), ("no spare core", 0), ("stream", 0), ("epochs of one step", 0)],
)
def test_one_hint_where_workers_would_help(tmp_path, caplog, monkeypatch, case, hints):
    if case == "no spare core":
        monkeypatch.setattr(ProcessGroup, "own_cores", lambda _: 1)
    data = SlowPoints(4 if case == "epochs of one step" else 80, batch_s=0.25 if case == "short wait" else 3)
    result = trainer(tmp_path, max_steps=16, log_every_steps=2).fit(
        SlowTask(), data.stream(4) if case == "stream" else data
    )
    assert result.loader_wait == (0.2 if case == "short wait" else 0.75)
    assert caplog.text.count("loader_workers") == hints
    assert caplog.text.count("Give each process more CPU cores") == (case == "no spare core")
    assert (
        caplog.text.count("75% of the time. Raise trainer.loader_workers from 0: there are cores for 7")
        == hints
    )


def test_samples_that_a_loop_makes_count_once_and_with_the_time_of_making_them(tmp_path):
    def loop(task, training):
        while not training.stop_reason:
            training.throughput.start()
            Clock.now += 3
            training.step([next(Points(4).stream(4))], more=True)

    result = trainer(tmp_path, max_steps=5).fit_loop(SlowTask(), loop, Epoch(80, 4, passes=2))
    assert (result.samples_per_s, result.loader_wait) == (pytest.approx(4 / 2 / (1 + 3)), 0)


def fit_with_a_slow_second_rank(folder):
    throughput.time = Clock

    def batches(rank, _):
        return SlowPoints(80, batch_s=0.5 * rank).stream(4)

    return trainer(folder, max_steps=5).fit(SlowTask(), batches)


@pytest.mark.slow
def test_every_ranks_samples_and_the_slowest_ranks_wait_count(tmp_path):
    result = run_on(2, fit_with_a_slow_second_rank, tmp_path)[0]
    assert (result.samples_per_s, result.loader_wait) == (8, 0.5)
