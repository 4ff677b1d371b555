"""Trains a policy by reinforcement, in the environment."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from planner.datasets.dataset import Dataset
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import Needs, Selection, select
from planner.datasets.selection.splits import Split, as_metadata, learnt_logs, logs_of, sides_of, with_groups
from planner.envs.action import ACTION_SIZE
from planner.envs.driving_env import DrivingEnv
from planner.envs.observation import AGENT_SIZE, ROAD_SIZE
from planner.envs.pool import scenarios_driven
from planner.envs.privileged import PRIVILEGED_SIZE
from planner.envs.views import Observer
from planner.learning.closed_loop import ClosedLoopValidation, ScenarioSource
from planner.learning.ppo import PPOTask
from planner.learning.provenance import (
    require_same_code,
    resumed_metadata,
    selected_inputs,
    split_as_begun,
    split_provenance,
    weights_digest,
)
from planner.learning.ranks import make_trainer, once, own_share
from planner.learning.settings import PPO, PPO_TRAINER, ClosedLoop, Environment
from planner.models import POLICIES
from planner.models.policy import MLPPolicy, Policy
from planner.planners.policy_checkpoint import build_policy, load_policy, own_code
from planner.support.checkpoint_file import PROVENANCE, load_weights
from planner.support.files import derived_dir
from planner.support.fingerprint import fingerprint
from planner.support.hashing import short_hash
from planner.support.plugins import build, is_plugin, load, load_subclass
from planner.support.record import Record, as_keys
from planner.support.settings import convert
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
_CLONING_WEIGHT = 10.0

log = logging.getLogger(__name__)


def reinforce(
    dataset: Dataset,
    output_dir: Path,
    *,
    scenario_filter: ScenarioFilter,
    split: Split,
    env: Environment,
    ppo: PPO,
    policy_keys: Mapping[str, Any],
    start_from: Path | None,
    accept_changed_code: bool,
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
    policy, start, code = _initial_policy(policy_keys, env, start_from, accept_changed_code, seed)
    reward = load(env.reward, "env.reward") if env.reward else None
    code |= {"reward": fingerprint(reward, with_ours=False)} if reward else {}
    reward = build(reward, {}, "env.reward") if isinstance(reward, type) else reward
    if ppo.cloning_weight is None:  # it would pull a policy that has learnt back to where it began
        ppo = replace(ppo, cloning_weight=0.0 if start else _CLONING_WEIGHT)

    runner = make_trainer(trainer, output_dir, seed, workers)
    with runner.preparing() as group:
        resumed = group.broadcast(resumed_metadata(runner))
        split = split_as_begun(split, resumed)
        if not accept_changed_code:
            require_same_code(resumed, code, runner)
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

    learnt = with_groups(logs, dataset.groups, selection.marks).union(start.training_logs if start else ())
    is_drawn = any(sides[name].by == "draw" for name in logs) or bool(start and start.drawn_split)
    # By name alone, so that their files may move.
    observer_kind = type(policy.observer)
    env_keys = asdict(env) | {
        "observation": None if observer_kind is Observer else observer_kind.__name__,
        "reward": env.reward and env.reward.rpartition(":")[2],
    }

    make_env = partial(
        DrivingEnv,
        dataset,
        scenario_filter=scenario_filter,
        split=split,
        observation=policy.observer,
        reward=reward,
        seed=seed,
        threads=threads,
        **env.arguments(ppo.envs),
    )
    task = PPOTask(policy, ppo, make_env, processes)
    task.metadata = {
        "policy": policy.description,
        "sizes": (ROAD_SIZE, AGENT_SIZE, ACTION_SIZE, PRIVILEGED_SIZE),  # resuming compares them
        "env": env_keys,
        "ppo": {key: value for key, value in asdict(ppo).items() if key != "samples"},
        "closed_loop": asdict(closed_loop),
        "scenarios": short_hash(selection.tokens().tolist()),
        **as_metadata(learnt),
        PROVENANCE: code | {"drawn_split": is_drawn} | split_provenance(sides.values()),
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
    keys = {"policy": policy.description, "env": env_keys, "ppo": asdict(ppo)}
    task.record = Record(as_keys(keys), code, inputs | {"start_from": start and weights_digest(start)})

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


def _initial_policy(
    keys: Mapping[str, Any], env: Environment, start_from: Path | None, accept_changed_code: bool, seed: int
) -> tuple[Policy, Policy | None, dict[str, str]]:
    """Also the policy of `start_from`, which decides what no key does, and the fingerprints of the user's code."""
    settings, kind = dict(keys), None
    if name := convert(str | None, settings.pop("name", None), "policy"):
        kind = (
            load_subclass(name, "policy", Policy)
            if is_plugin(name)
            else POLICIES.choose(name, "file.py:Name")
        )
    observer_kind = env.observation and load_subclass(env.observation, "env.observation", Observer)

    # Only now, as it may need the classes that those keys have imported.
    start = (
        load_policy(start_from, None if accept_changed_code else "accept_changed_code")
        if start_from
        else None
    )
    if start and kind in (None, type(start)):
        kind = type(start)
        settings = {key: value for key, value in start.description.items() if key != "name"} | settings
    kind, observer_kind = kind or MLPPolicy, observer_kind or (type(start.observer) if start else Observer)
    code = own_code(kind, observer_kind)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        policy = build_policy(kind, settings, observer_kind, env.action_repeat)
    if start:
        load_weights(policy, start.state_dict(), Path(str(start_from)))
        if start.action_repeat != env.action_repeat:
            log.warning(
                f"start_from had env.action_repeat={start.action_repeat}, which is now {env.action_repeat}."
            )
    return policy, start, code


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
