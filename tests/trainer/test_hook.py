import os
import signal

import pytest

from planner.trainer import is_main_process
from tests.trainer.toys import Points, Regression, assert_same_run, saved, trainer


class Flipping:
    """Turns the targets round from step 3 on, and notes its calls."""

    steps = (3, 8)

    def __init__(self, points, folder, signal_at=None):
        self.points, self.folder, self.signal_at = points, folder, signal_at
        self.targets = points.y

    def __call__(self, pause):
        if pause.step == self.signal_at:
            os.kill(os.getpid(), signal.SIGTERM)
        if is_main_process():
            with (self.folder / "calls").open("a") as file:
                print(pause.step, os.getpid(), pause.step and saved(self.folder)["step"], file=file)
        if pause.step >= 3 and not pause.should_stop():
            self.points.y = -self.targets


def fit(folder, signal_at=None, **settings):
    points = Points(40, jitter=0.1)
    hook = Flipping(points, folder, signal_at)
    return trainer(folder, max_steps=8, resume=True, **settings).fit(
        Regression(noisy=True), points, hook=hook
    )


def calls(folder):
    return list(
        zip(*(map(int, line.split()) for line in (folder / "calls").read_text().splitlines()), strict=True)
    )


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_a_change_of_the_data_holds_from_the_very_next_step(tmp_path, workers):
    fit(tmp_path / "hook", loader_workers=workers)
    points, by_hand = Points(40, jitter=0.1), trainer(tmp_path / "hand", max_steps=8, resume=True)
    by_hand.fit(Regression(noisy=True), points, until_step=3)
    points.y = -points.y
    by_hand.fit(Regression(noisy=True), points)
    assert_same_run(tmp_path / "hook", tmp_path / "hand")


@pytest.mark.slow
def test_the_ranks_stay_up_and_the_step_is_saved_first(tmp_path):
    fit(tmp_path, devices=2)
    steps, pids, saved_steps = calls(tmp_path)
    assert (steps, len(set(pids)), saved_steps) == ((0, 3), 1, (0, 3))


def test_a_hook_that_was_stopped_is_called_again_on_resuming(tmp_path):
    stopped = fit(tmp_path / "stopped", signal_at=3)
    assert (stopped.interrupted, stopped.steps) == (True, 3)
    fit(tmp_path / "stopped"), fit(tmp_path / "whole")
    assert calls(tmp_path / "stopped")[0] == (0, 3, 3)
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")


def test_a_stream_goes_on_where_it_was(tmp_path):
    task, points = Regression(), Points(20)
    trainer(tmp_path).fit(task, points.stream(4), hook=Flipping(points, tmp_path))
    assert [batch[0] for batch in task.seen] == [0, 4, 8, 12, 16]
