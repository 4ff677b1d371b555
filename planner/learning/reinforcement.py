"""Trains a policy by reinforcement, in the environment."""

import logging
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from planner.datasets.selection.select import Selection
from planner.envs.action import ACTION_SIZE
from planner.envs.driving_env import ClosedLoopMode, DrivingEnv
from planner.envs.observation import AGENT_SIZE, ROAD_SIZE
from planner.envs.pool import scenarios_streamed
from planner.envs.privileged import PRIVILEGED_SIZE
from planner.envs.self_play import SelfPlayObserver, self_play_reward
from planner.envs.views import Observer
from planner.learning.ppo import PPOTask
from planner.learning.rounds import Outcome, Request, Rounds
from planner.learning.settings import PPO, Environment
from planner.models import POLICIES
from planner.models.policy import MLPPolicy, Policy
from planner.planners.policy_checkpoint import (
    OBSERVERS,
    ROLLS_BACK,
    SEES_WAY,
    build_policy,
    load_policy,
    own_code,
)
from planner.support.checkpoint_file import load_weights
from planner.support.fingerprint import fingerprint
from planner.support.plugins import build, is_plugin, load, load_subclass
from planner.support.settings import convert
from planner.support.validation import require

_MEASURED_SCENARIOS = 10_000
_FEWEST_SCENARIOS_AN_ACTOR = 16
_CLONING_WEIGHT = 10.0
_SELF_PLAY = "self_play"

log = logging.getLogger(__name__)


def reinforce(request: Request, env: Environment, ppo: PPO, policy_keys: Mapping[str, Any]) -> Outcome:
    request.refuse_trainer_keys(["max_epochs", "batch_size"], "follows from the ppo.* keys")
    policy, start, code = _initial_policy(
        policy_keys, env, request.start_from, request.accept_changed_code, request.seed
    )
    reward: Any = None
    if env.reward == _SELF_PLAY:
        cause = "needs env.observation=self_play"
        require(isinstance(policy.observer, SelfPlayObserver), "env.reward", env.reward, cause)
        reward = self_play_reward
    elif env.reward:
        reward = load(env.reward, "env.reward")
        code |= {"reward": fingerprint(reward, with_ours=False)}
    reward = build(reward, {}, "env.reward") if isinstance(reward, type) else reward
    if ppo.cloning_weight is None:  # it would pull a policy that has learnt back to where it began
        ppo = replace(ppo, cloning_weight=0.0 if start else _CLONING_WEIGHT)

    rounds = Rounds(request, policy, start, code)
    ppo = _with_horizon(ppo, rounds.selection, env.action_repeat)
    make_env = partial(
        _make_env,
        scenarios=len(rounds.selection),
        dataset=request.dataset,
        scenario_filter=request.scenario_filter,
        split=rounds.split,
        observation=policy.observer,
        reward=reward,
        seed=request.seed,
        **env.arguments(ppo.envs),
    )
    task = PPOTask(policy, ppo, make_env, rounds.processes, rounds.threads)
    # By name alone, so that their files may move.
    observer_kind, names = type(policy.observer), {kind: name for name, kind in OBSERVERS.items()}
    env_keys = asdict(env) | {
        "observation": names.get(observer_kind, observer_kind.__name__),
        "reward": env.reward and env.reward.rpartition(":")[2],
    }
    if env.controlled == "ego":  # as in the checkpoints from before there was a choice
        del env_keys["controlled"], env_keys["replayed"]
    task.metadata = {
        ROLLS_BACK: False,
        SEES_WAY: True,
        "policy": policy.description,
        "sizes": (ROAD_SIZE, AGENT_SIZE, ACTION_SIZE, PRIVILEGED_SIZE),  # resuming compares them
        "env": env_keys,
        "ppo": {key: value for key, value in asdict(ppo).items() if key not in ("samples", "actors")},
    }

    total = len(rounds.selection)
    streamed = scenarios_streamed(ppo.samples * env.action_repeat, env.controlled == "vehicles")
    driven = rounds.processes * env.scenarios_in_memory + streamed
    some = f"about {driven:,} of the " * (driven < total)
    more = " For more of them, raise env.scenarios_in_memory or ppo.samples." * bool(some)
    log.info(
        f"Learning from {some}{total:,} scenarios of {len(rounds.logs):,} logs, in {task.rounds:,} rounds.{more}"
    )
    config = replace(request.trainer, max_epochs=task.rounds, batch_size=task.minibatch_size)
    keys = {"policy": policy.description, "env": env_keys, "ppo": asdict(ppo)}
    return rounds.fit(task, PPOTask.train, config, keys)


def _make_env(
    slots: int,
    shard: tuple[int, int],
    actor: tuple[int, int] = (0, 1),
    *,
    scenarios: int,
    scenarios_in_memory: int,
    mode: list[ClosedLoopMode] | None,
    **settings: Any,
) -> DrivingEnv:
    """An actor's part of a process's slots. Few scenarios are not divided, or it might get none that can be driven."""
    (rank, processes), (index, actors) = shard, actor
    first, stop = (slots * each // actors for each in (index, index + 1))
    if scenarios // processes >= _FEWEST_SCENARIOS_AN_ACTOR * actors:
        shard = index * processes + rank, actors * processes
        fewest = min(_FEWEST_SCENARIOS_AN_ACTOR, scenarios_in_memory)
        scenarios_in_memory = max(math.ceil(scenarios_in_memory / actors), fewest)
    mode = mode and mode[first:stop]
    return DrivingEnv(
        num_envs=stop - first, shard=shard, scenarios_in_memory=scenarios_in_memory, mode=mode, **settings
    )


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
    observer_kind = env.observation and (
        OBSERVERS.get(env.observation) or load_subclass(env.observation, "env.observation", Observer)
    )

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
        if start.rolls_back:
            log.warning("start_from learnt with brakes that could roll back. It goes on with ones that stop.")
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
