"""The supervised loop: epochs over a loader's batches, with a hook between some of the steps."""

from contextlib import closing

from planner.support.errors import InputError
from planner.support.randomness import separate_randomness
from planner.trainer.config import TrainerConfig
from planner.trainer.data_loaders import Loader, SampleLoader
from planner.trainer.loading import prefetched
from planner.trainer.schedule import NEEDS_LENGTH
from planner.trainer.task import Hook, Pause
from planner.trainer.training import Epoch, Training


def epoch_of(loader: Loader) -> Epoch | None:
    """A stream's length is not known."""
    if isinstance(loader, SampleLoader):
        return Epoch(loader.length, loader.step_size, loader_workers=loader.workers)
    _require_no_length_needed(loader.config)
    return None


def train_on(loader: Loader, hook: Hook | None, training: Training) -> None:
    if hook:
        _run_hook(hook, training)
    while not training.stop_reason:
        _train_epoch(loader, hook, training)


def _train_epoch(loader: Loader, hook: Hook | None, training: Training) -> None:
    state, can_seek = training.state, isinstance(loader, SampleLoader)
    if not can_seek and state.epoch_samples and not state.epoch_done:
        training.warn("A stream cannot seek, so epoch %d starts again from its beginning.", state.epoch)
        training.step_log.epoch.take()
        state.epoch_samples = 0

    with closing(prefetched(loader.steps(*state.next_position), training.group.device)) as steps:
        for batches, more in training.throughput.timed(steps):
            training.step(batches, more)
            if training.stop_reason:
                return
            if hook and state.step in hook.steps:
                training.save()
                _run_hook(hook, training)
                if can_seek:
                    return  # the batches built ahead are of the data as it was
            if state.epoch_done:
                return


def _run_hook(hook: Hook, training: Training) -> None:
    group, step, should_stop = training.group, training.state.step, training.callbacks.should_stop
    with separate_randomness(training.seed, group.rank, step), training.average.in_use():
        hook(Pause(step, should_stop, group))
    if group.sum_counts(should_stop())[0]:
        training.interrupt()


def _require_no_length_needed(config: TrainerConfig) -> None:
    if config.schedule.name in NEEDS_LENGTH and config.max_steps is None:
        raise InputError(
            f"trainer.schedule.name={config.schedule.name} needs the run's length, and a stream "
            "has none. Set trainer.max_steps."
        )
    if isinstance(interval := config.val_check_interval, float) and interval < 1:
        raise InputError(
            f"trainer.val_check_interval={interval} is a share of an epoch, but a stream has no "
            "length. Give a number of steps."
        )
