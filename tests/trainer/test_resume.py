import os
import signal
import time

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from planner.support.errors import InputError
from planner.trainer import OptimizerConfig, ScheduleConfig
from tests.trainer.ranks import run_on, started, wait_until
from tests.trainer.toys import (
    Points,
    Regression,
    Scripted,
    assert_same_run,
    assert_same_weights,
    checkpoint_names,
    history,
    ranked_steps,
    saved,
    trainer,
)

KILLS = int(os.environ.get("PLANNER_TEST_KILLS", 3))
STEPS_BETWEEN_KILLS = 6


def fit(folder, loggers=(), task=None, **settings):
    """Epochs of 20 steps on one process, or 10 on two."""
    settings = {
        "max_epochs": 2,
        "resume": True,
        "val_check_interval": 0.25,
        "log_every_steps": 2,
        "save_top_k": 2,
        "schedule": ScheduleConfig(name="one_cycle", momentum_range=(0.85, 0.95)),
    } | settings
    return trainer(folder, loggers, **settings).fit(
        task or Regression(noisy=True), Points(80, jitter=0.1), Points(9)
    )


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    fit(folder)
    return folder


class Tripwire:
    """Tells the test that a step has been reached, and lets the run get only a little further."""

    def __init__(self, path, step):
        self.path, self.step = path, step

    def log(self, step, metrics):
        if step >= self.step:
            self.path.touch()
        if step >= self.step + STEPS_BETWEEN_KILLS:
            time.sleep(600)


def fit_with_workers(folder, loggers):
    steps = STEPS_BETWEEN_KILLS * (KILLS + 2)
    settings = {"loader_workers": 1, "checkpoint_every_steps": 2, "max_epochs": None, "max_steps": steps}
    return fit(folder, loggers, **settings)


def kill_and_resume(folder, size):
    generator = np.random.default_rng(size)
    for kill in range(KILLS):
        wire = Tripwire(folder / f"wire-{kill}", kill * STEPS_BETWEEN_KILLS + generator.integers(1, 6))
        with started(size, fit_with_workers, folder / "killed", [wire]):
            wait_until(wire.path.exists)
            time.sleep(generator.uniform(0, 0.05))
    return run_on(size, fit_with_workers, folder / "killed", [])


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 2])
def test_a_run_killed_at_random_moments_equals_an_unbroken_one(tmp_path, size):
    assert kill_and_resume(tmp_path, size) == run_on(size, fit_with_workers, tmp_path / "whole", [])
    assert_same_run(tmp_path / "killed", tmp_path / "whole")
    assert checkpoint_names(tmp_path / "killed") == checkpoint_names(tmp_path / "whole")
    assert saved(tmp_path / "killed", "best.pt")["step"] == saved(tmp_path / "whole", "best.pt")["step"]


def die_in_a_write(folder, count):
    """SIGKILL when the `count`-th checkpoint file has been written but not yet renamed."""
    real_fsync, writes = os.fsync, []

    def fsync(descriptor):
        writes.extend(folder.glob("checkpoints/.*.partial"))
        if len(writes) == count:
            os.kill(os.getpid(), signal.SIGKILL)
        real_fsync(descriptor)

    os.fsync = fsync
    fit(folder)


@pytest.mark.slow
@pytest.mark.parametrize("count", [5, 6, 7, 8], ids=["last", "top-k", "best", "last again"])
def test_a_kill_in_each_write_of_a_validation(tmp_path, unbroken, count):
    with started(1, die_in_a_write, tmp_path, count) as ranks:
        ranks.processes[0].join()
        assert ranks.processes[0].exitcode == -signal.SIGKILL
    assert saved(tmp_path)["step"] == (5 if count == 5 else 10)
    fit(tmp_path)
    assert_same_run(tmp_path, unbroken)
    assert checkpoint_names(tmp_path) == checkpoint_names(unbroken)


@pytest.mark.slow
def test_stopping_at_step_7_of_20_changes_no_batch_rate_or_weight(tmp_path):
    settings = {"log_every_steps": 1, "schedule": ScheduleConfig(name="plateau", patience=1, warmup_steps=9)}
    settings["min_improvement"] = 9.0
    whole, first, second = (Regression(noisy=True) for _ in range(3))
    fit(tmp_path / "whole", task=whole, **settings)
    fit(tmp_path / "broken", task=first, max_steps=7, **settings)
    fit(tmp_path / "broken", task=second, **settings)
    assert (len(first.seen), first.seen + second.seen) == (7, whole.seen)
    assert history(tmp_path / "broken", "train/lr") == history(tmp_path / "whole", "train/lr")
    assert_same_weights(tmp_path / "broken", tmp_path / "whole")


class Signalled(Regression):
    """Signals its whole process group, loader workers included, at the n-th batch of either kind."""

    def __init__(self, number, at):
        super().__init__(noisy=True)
        self.number, self.left = number, at

    def training_step(self, batch):
        self.left -= 1
        if not self.left:
            os.killpg(0, self.number)
        return super().training_step(batch)


def fit_until_signal(folder, number, at):
    return fit(folder, task=Signalled(number, at), loader_workers=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "at", "step"),
    [(signal.SIGTERM, 3, 3), (signal.SIGINT, 5, 5), (signal.SIGUSR1, 7, 5)],
    ids=["in training", "before validation", "in validation"],
)
def test_a_signal_saves_first(tmp_path, unbroken, number, at, step):
    [result] = run_on(1, fit_until_signal, tmp_path, number, at)
    assert (result.interrupted, result.steps, saved(tmp_path)["step"]) == (True, step, step)
    assert not fit(tmp_path).interrupted
    assert_same_run(tmp_path, unbroken)


def test_the_training_state_keeps_the_keys_that_earlier_releases_stored(unbroken):
    state = saved(unbroken)["training"]
    assert state.keys() >= {"settings", "position", "updater", "ledger", "random", "history_bytes", "ranked"}
    assert state["updater"].keys() >= {"optimizer", "loss_scale", "good_steps"}
    assert state["ledger"].keys() >= {"recent", "epoch", "skipped_steps", "streak"}


def test_a_damaged_last_falls_back_and_no_record_is_doubled(tmp_path, unbroken, caplog):
    fit(tmp_path)
    (tmp_path / "checkpoints" / "last.pt").write_bytes(b"PK")
    fit(tmp_path)
    assert "Falling back to last-previous.pt, from step 35" in caplog.text
    assert_same_run(tmp_path, unbroken)
    assert ranked_steps(tmp_path) == ranked_steps(unbroken)
    board = EventAccumulator(str(tmp_path / "tensorboard" / "train")).Reload()
    assert [point.step for point in board.Scalars("loss")] == list(history(tmp_path, "train/loss"))


def test_a_best_checkpoint_newer_than_the_fallback_is_kept(tmp_path):
    settings = {"monitor": "val/score", "val_check_interval": 1, "resume": True}
    trainer(tmp_path, **settings).fit(Scripted([3, 1]), Points(8))
    (tmp_path / "checkpoints" / "last.pt").unlink()
    trainer(tmp_path, **settings | {"val_check_interval": 3, "max_steps": 3}).fit(Scripted([2]), Points(8))
    assert saved(tmp_path, "best.pt")["metrics"] == {"val/score": 1}


def test_two_damaged_checkpoints_are_an_error_and_not_a_fresh_start(tmp_path):
    fit(tmp_path)
    for name in ("last.pt", "last-previous.pt"):
        (tmp_path / "checkpoints" / name).write_bytes(b"")
    with pytest.raises(InputError, match=r"Cannot resume.*last\.pt: damaged.*last-previous\.pt: damaged"):
        fit(tmp_path)


def test_resume_starts_afresh_and_leaves_a_finished_run_alone(tmp_path, caplog):
    first = fit(tmp_path)
    assert "starts afresh" in caplog.text
    records, task = history(tmp_path), Regression(noisy=True)
    assert fit(tmp_path, task=task) == first
    assert (task.seen, history(tmp_path)) == ([], records)


def described(metadata):
    task = Regression(noisy=True)
    task.metadata = metadata
    return task


def with_a_frozen_layer():
    task = Regression(noisy=True)
    task.model[0].requires_grad_(False)
    return task


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"resume": False}, "holds an earlier run"),
        ({"task": Regression(noisy=True, width=9)}, r"0.weight has shape \(8, 4\), not \(9, 4\)"),
        ({"task": described({"features": {"radius": 9}})}, "features/radius was None and is now 9"),
        ({"task": described({"path": os})}, "only JSON values"),
        ({"task": with_a_frozen_layer()}, "requires_grad has changed for 0.bias, 0.weight"),
        ({"optimizer": OptimizerConfig(name="sgd")}, "trainer.optimizer.name was 'adamw'"),
        ({"monitor": "val/ade"}, "trainer.monitor was 'val/loss'"),
        ({"save_top_k": 1}, "save_top_k was 2 and is now 1, which would delete checkpoints"),
        ({"optimizer": OptimizerConfig(lr=0.5), "max_epochs": 9}, "other settings: trainer.optimizer.lr was"),
        ({"batch_size": 8, "max_epochs": 9}, "the number of samples in a step was 4 and is now 8"),
        ({"clip_grad_norm": 0.1, "accept_changed_settings": True}, "no step is left"),
        ({"max_steps": 3}, "already past trainer.max_steps=3"),
        ({"max_epochs": 1}, "already past trainer.max_epochs=1"),
    ],
)
def test_a_run_that_does_not_fit_is_refused_and_changes_nothing(unbroken, settings, message):
    def files():
        return {path: path.read_bytes() for path in unbroken.rglob("*") if path.is_file()}

    before = files()
    with pytest.raises(InputError, match=message):
        fit(unbroken, **settings)
    assert files() == before


def test_a_setting_changes_on_request_and_the_record_keeps_each_value(tmp_path):
    fit(tmp_path, max_steps=2, optimizer=OptimizerConfig(lr=0.1))
    fit(tmp_path, max_steps=4, optimizer=OptimizerConfig(lr=0.2), accept_changed_settings=True)
    fit(tmp_path, max_steps=4, optimizer=OptimizerConfig(lr=0.2), batch_size=2, accumulate_batches=2)
    record = saved(tmp_path)["record"]
    assert record["settings"]["trainer.optimizer.lr"] == 0.2
    assert record["changed"]["trainer.optimizer.lr"] == [0.1, 0.2]


def test_a_frozen_layer_resumes_frozen_and_cannot_be_thawed(tmp_path):
    fit(tmp_path, task=with_a_frozen_layer(), max_steps=1)
    assert fit(tmp_path, task=with_a_frozen_layer(), max_steps=2).steps == 2
    with pytest.raises(InputError, match="requires_grad has changed"):
        fit(tmp_path, max_steps=3)


def test_save_top_k_may_rise_and_may_fall_once_the_extra_files_are_gone(tmp_path):
    fit(tmp_path, max_steps=10)
    fit(tmp_path, max_steps=15, save_top_k=-1)
    assert ranked_steps(tmp_path) == [5, 10, 15]
    for path in sorted(tmp_path.glob("checkpoints/epoch=*"))[1:]:
        path.unlink()
    assert fit(tmp_path, max_steps=20, save_top_k=1).steps == 20
    assert len(ranked_steps(tmp_path)) == 1


@pytest.mark.slow
def test_a_folder_in_use_is_refused(tmp_path):
    wire = Tripwire(tmp_path / "wire", 1)
    with started(1, fit, tmp_path, [wire]):
        wait_until(wire.path.exists)
        with pytest.raises(InputError, match="in use by another command"):
            fit(tmp_path)


def fit_seven_steps(folder):
    task = Regression()
    fit(folder, task=task, max_steps=7)
    return task.seen


@pytest.mark.slow
def test_another_process_count_keeps_the_place_in_the_data(tmp_path):
    task = Regression()
    before = run_on(2, fit_seven_steps, tmp_path)
    with pytest.raises(InputError, match="samples in a step was 8 and is now 4"):
        fit(tmp_path, task=task, max_epochs=1)
    fit(tmp_path, task=task, max_epochs=1, batch_size=8)
    assert sorted(index for seen in (*before, task.seen) for batch in seen for index in batch) == [*range(80)]


def test_a_stream_resumes_at_the_start_of_its_epoch(tmp_path, caplog):
    batches, task = list(Points(12).stream(4)), Regression()
    trainer(tmp_path, max_steps=5).fit(Regression(), batches)
    result = trainer(tmp_path, max_epochs=2, resume=True).fit(task, batches)
    assert "epoch 1 starts again from its beginning" in caplog.text
    assert (result.steps, task.seen[0]) == (8, [0, 1, 2, 3])
