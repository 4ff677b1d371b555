"""Trains a policy by reinforcement, in the environment."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import torch

from planner.datasets.dataset import Dataset
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import Needs, Selection, select
from planner.datasets.selection.splits import Split, as_metadata, learnt_logs, logs_of, sides_of, with_groups
from planner.envs.action import ACTION_SIZE
from planner.envs.driving_env import DrivingEnv
from planner.envs.observation import AGENT_SIZE, ROAD_SIZE
from planner.envs.pool import scenarios_driven
from planner.learning.closed_loop import ClosedLoopValidation, ScenarioSource
from planner.learning.ppo import PRIVILEGED_SIZE, PPOTask
from planner.learning.provenance import resumed_metadata, selected_inputs, split_as_begun, split_provenance
from planner.learning.ranks import make_trainer, once, own_share
from planner.learning.settings import PPO, PPO_TRAINER, ClosedLoop, Environment
from planner.models.policy import Policy
from planner.models.policy_shape import PolicyShape
from planner.support.checkpoint_file import PROVENANCE
from planner.support.files import derived_dir
from planner.support.hashing import short_hash
from planner.support.record import Record, as_keys
from planner.support.validation import require
from planner.support.workers import Workers
from planner.trainer import FitResult, TrainerConfig

# A round's samples are made and dealt out by PPO, in the process that learns from them.
_SET_BY_PPO = (
    "max_epochs",
    "batch_size",
    "max_batch_weight",
    "accumulate_batches",
    "shuffle",
    "drop_last",
    "loader_workers",
    "limit_train_batches",
)
_MEASURED_SCENARIOS = 10_000

log = logging.getLogger(__name__)


def reinforce(
    dataset: Dataset,
    output_dir: Path,
    *,
    scenario_filter: ScenarioFilter,
    split: Split,
    env: Environment,
    ppo: PPO,
    shape: PolicyShape,
    closed_loop: ClosedLoop,
    trainer: TrainerConfig,
    workers: Workers,
    seed: int,
) -> tuple[FitResult, dict[str, str]]:
    """Also says why any log could not be used. It learns from the training logs, unless `split` names others."""
    for key in _SET_BY_PPO:
        value = getattr(trainer, key)
        require(value == getattr(PPO_TRAINER, key), f"trainer.{key}", value, "follows from the ppo.* keys")
    split = replace(split, name=split.name or "train")
    runner = make_trainer(trainer, output_dir, seed, workers)
    with runner.preparing() as group:
        split = split_as_begun(split, group.broadcast(resumed_metadata(runner)))
        processes = max(group.size, trainer.devices)
        threads = max(own_share(group, workers).size * group.size // processes, 1)
        choose = partial(
            select, dataset, scenario_filter, Needs.simulation(), split=split, seed=seed, check_starts=False
        )
        selection = once(
            group, workers, derived_dir("indexes") or output_dir, lambda pool: choose(workers=pool)
        )
    selection.require_maps("data.root")
    logs = {drive.entry.log.name for drive, _ in selection.by_drive()}
    sides = sides_of(dataset.layout, split, groups=dataset.groups, marks=selection.marks)
    ppo = _with_horizon(ppo, selection, env.action_repeat)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        policy = Policy(shape, (ROAD_SIZE, AGENT_SIZE, ACTION_SIZE, PRIVILEGED_SIZE), env.action_repeat)
    make_env = partial(
        DrivingEnv,
        dataset,
        scenario_filter=scenario_filter,
        split=split,
        seed=seed,
        threads=threads,
        **env.arguments(ppo.envs),
    )
    task = PPOTask(policy, ppo, make_env, processes)
    task.metadata = {
        "policy": asdict(shape),
        "sizes": policy.sizes,
        "env": asdict(env),
        "ppo": {key: value for key, value in asdict(ppo).items() if key != "samples"},
        "closed_loop": asdict(closed_loop),
        "scenarios": short_hash(selection.tokens().tolist()),
        **as_metadata(learnt := with_groups(logs, dataset.groups, selection.marks)),
        PROVENANCE: {"drawn_split": any(sides[name].by == "draw" for name in logs)}
        | split_provenance(sides.values()),
    }
    inputs, failures = selected_inputs(selection), selection.failures
    if closed_loop.scenarios:
        others = logs_of(replace(split, name="val"), dataset.layout, {}, dataset.groups, selection.marks)
        others -= learnt_logs(learnt, dataset.groups, selection.marks)
        cause = "no validation log is left to drive. Set it to 0"
        require(bool(others), "closed_loop.scenarios", closed_loop.scenarios, cause)
        among = replace(scenario_filter, log_names=tuple(sorted(others)))
        task.closed_loop = ClosedLoopValidation(
            policy, [ScenarioSource(dataset, among)], closed_loop, workers, seed
        )
        inputs, failures = inputs | task.closed_loop.inputs, failures | task.closed_loop.failures
    keys = {"policy": asdict(shape), "env": asdict(env), "ppo": asdict(ppo)}
    task.record = Record(as_keys(keys), inputs=inputs)

    driven = scenarios_driven(
        len(selection), processes * env.scenarios_in_memory, ppo.samples * env.action_repeat
    )
    some = f"about {driven:,} of the " * (driven < len(selection))
    more = " For more of them, raise env.scenarios_in_memory or ppo.samples." * bool(some)
    log.info(
        f"Learning from {some}{len(selection):,} scenarios of {len(logs):,} logs, in {task.rounds:,} rounds.{more}"
    )
    config = replace(trainer, max_epochs=task.rounds, batch_size=task.minibatch_size, shuffle=False)
    with _torch_threads(threads * (processes // group.size)):  # processes that the trainer starts share these
        return make_trainer(config, output_dir, seed, workers).fit_loop(
            task, PPOTask.train, task.epoch
        ), failures


def _with_horizon(ppo: PPO, selection: Selection, action_repeat: int) -> PPO:
    """Every round starts its scenarios afresh, so a shorter one would never drive their ends."""
    some = range(0, len(selection), max(len(selection) // _MEASURED_SCENARIOS, 1))
    needed = math.ceil(max(len(selection[row].frames) - 2 for row in some) / action_repeat)
    horizon = ppo.horizon or max(needed, 1)
    require(
        horizon >= needed, "ppo.horizon", horizon, f"must be at least {needed}, to reach a scenario's end"
    )
    return replace(ppo, horizon=horizon)


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
