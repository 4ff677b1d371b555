"""The settings of closed-loop validation, DAgger, PPO and GRPO. Without torch, a wrong one is refused at once."""

from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from planner.envs import defaults
from planner.envs.action import ActionRepeat
from planner.support.hashing import file_digest
from planner.support.settings import option
from planner.support.validation import (
    BelowOne,
    NonNegative,
    NonNegativeInt,
    Positive,
    PositiveInt,
    Probability,
    Share,
    check_fields,
    require,
    whole,
)
from planner.trainer import OptimizerConfig, ScheduleConfig, TrainerConfig

PPO_TRAINER = TrainerConfig(
    optimizer=OptimizerConfig(name="muon", lr=0.002, weight_decay=0.05, matrices_only=True),
    schedule=ScheduleConfig(name="cosine"),
    clip_grad_norm=0.5,
    loader_workers=0,
    log_every_steps=10**6,  # a round ends with a record; one within it would time learning without driving
    val_every_epochs=50,
    monitor="val/closed_loop/score",
    monitor_mode="max",
    resume=True,
)
# For a policy of self-play, which ended its long training at a far lower rate than the usual one.
ADAPTING_TRAINER = replace(PPO_TRAINER, optimizer=replace(PPO_TRAINER.optimizer, lr=3e-4))
GRPO_TRAINER = replace(
    PPO_TRAINER,
    optimizer=OptimizerConfig(name="muon", lr=2e-4, matrices_only=True),
    schedule=ScheduleConfig(name="cosine", warmup_steps=20),
    clip_grad_norm=1.0,
    batch_size=64,
    max_epochs=200,
)
_KEPT_IN_FINE_TUNING = (
    *("devices", "accelerator", "precision", "tf32", "deterministic"),
    *("loggers", "accept_changed_settings"),
)


@dataclass(frozen=True, kw_only=True)
class ClosedLoop:
    """Closed-loop validation. It logs `val/closed_loop/score`, and needs the dataset."""

    scenarios: NonNegativeInt = option(0, "scenarios of the validation logs to drive at each validation")
    mode: Literal["nonreactive", "reactive"] = option("nonreactive", "how other vehicles behave")

    def __post_init__(self) -> None:
        check_fields(self, ClosedLoop, "closed_loop.")


@dataclass(frozen=True, kw_only=True)
class RolloutTraining:
    """Training on the model's own mistakes. It needs the dataset."""

    at_steps: tuple[NonNegativeInt, ...] = option(
        (), "steps at which the model drives scenarios of the training logs"
    )
    scenarios: PositiveInt = option(500, "how many it drives each time")
    share: Share = option(0.5, "the share of later samples that are states which it has reached")
    teacher: Path | None = option(
        None, "a checkpoint of `planner reinforce` whose drives are the targets, in place of the log's"
    )

    def __post_init__(self) -> None:
        check_fields(self, RolloutTraining, "rollouts.")
        steps = list(self.at_steps)
        require(steps == sorted(set(steps)), "rollouts.at_steps", steps, "must be increasing steps")
        require(bool(steps or not self.teacher), "rollouts.teacher", self.teacher, "needs rollouts.at_steps")

    def describe(self) -> dict[str, Any]:
        """The teacher is known by its content."""
        from planner.planners.policy_checkpoint import policy_file  # which imports torch

        return asdict(self) | {"teacher": self.teacher and file_digest(policy_file(self.teacher))}


@dataclass(frozen=True, kw_only=True)
class PPO:
    """The `ppo.*` keys. Counts are for all processes together."""

    samples: PositiveInt = option(10_000_000, "actions to take in the whole training")
    envs: PositiveInt = option(768, "scenarios driven side by side")
    actors: PositiveInt | None = option(
        None, "processes that drive them for each training process; if unset, one for each core beside a GPU"
    )
    horizon: PositiveInt | None = option(
        None, "actions of each in a round; if unset, those of the longest scenario"
    )
    passes: PositiveInt = option(2, "update epochs over a round's samples")
    minibatches: PositiveInt = option(12, "optimiser steps in an update epoch")
    gamma: Probability = option(0.99, "the discount")
    gae_lambda: Probability = option(0.9, "0 trusts the critic, and 1 the rewards")
    clip: Positive = option(0.2, "how far an action's probability may move in a round")
    value_weight: NonNegative = option(15.0, "of the critic's loss")
    entropy_weight: NonNegative = option(0.003, "of the bonus for exploring")
    cloning_weight: NonNegative | None = option(
        None, "of keeping with the logged driver, at the start; if unset, 10, or 0 with start_from"
    )
    cloning_half_life: Positive = option(500_000, "samples after which that weight has halved")

    def __post_init__(self) -> None:
        check_fields(self, PPO, "ppo.")


@dataclass(frozen=True, kw_only=True)
class GRPO:
    """The `grpo.*` keys. `trainer.max_epochs` counts the rounds, and `trainer.batch_size` the states of a step."""

    scenarios: PositiveInt = option(48, "to drive in a round, for all processes together")
    reactive: Probability = option(0.5, "the share of them in which others drive by IDM")
    minibatches: PositiveInt = option(21, "optimiser steps in a round")
    group_size: Annotated[int, whole(2, 1024)] = option(16, "plans to draw and score at a state")
    speed_std_mps: Positive = option(0.7, "the noise on their speed")
    offset_std_m: Positive = option(0.25, "the noise on their place across the lane")
    progress_weight: NonNegative = option(3.0, "of progress and speeding, as a multiple of the official one")
    kl_weight: NonNegative = option(0.005, "of staying near the model of start_from")
    generated_share: BelowOne = option(0.0, "the share of the scenarios to take from generated worlds")
    prefix: ClassVar[str] = "grpo."

    def __post_init__(self) -> None:
        check_fields(self, type(self), self.prefix)
        require(self.group_size % 2 == 0, f"{self.prefix}group_size", self.group_size, "must be even")

    def describe(self) -> dict[str, Any]:
        """The keys that are in force."""
        names = [key.name for key in fields(GRPO) if key.name != "generated_share" or self.generated_share]
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True, kw_only=True)
class FineTuningStage(GRPO):
    """The `fine_tuning.*` keys, by which `planner train` goes on as `planner reinforce` would."""

    rounds: NonNegativeInt = option(0, "rounds of GRPO after the imitation; they need data.root")
    lr: Positive = option(GRPO_TRAINER.optimizer.lr, "their learning rate")
    prefix: ClassVar[str] = "fine_tuning."

    def trainer(self, imitation: TrainerConfig) -> TrainerConfig:
        """On the hardware of the imitation, and with its loggers."""
        kept = {key: getattr(imitation, key) for key in _KEPT_IN_FINE_TUNING}
        optimizer = replace(GRPO_TRAINER.optimizer, lr=self.lr)
        return replace(GRPO_TRAINER, **kept, max_epochs=self.rounds, optimizer=optimizer)


@dataclass(frozen=True, kw_only=True)
class Environment:
    """The `env.*` keys."""

    observation: str | None = option(
        None, "what the policy sees: self_play, or your own Observer as file.py:Name"
    )
    reward: str | None = option(
        None, "self_play, or your own as file.py:name; the gain in the score if unset"
    )
    controlled: Literal["ego", "vehicles"] = option("ego", "who the policy drives")
    replayed: Probability = option(0.0, "with controlled=vehicles, the share that replay their log instead")
    reactive: Probability = option(0.0, "the share of slots in which others drive by IDM, which is slower")
    action_repeat: ActionRepeat = option(defaults.ACTION_REPEAT, "steps of 0.1 s for which an action holds")
    perturb: Probability = option(defaults.PERTURB, "the share of episodes whose start is moved")
    mirror: Probability = option(defaults.MIRROR, "the share of episodes that are mirrored")
    scenarios_in_memory: PositiveInt = option(
        defaults.SCENARIOS_IN_MEMORY, "for each process; the others stream through"
    )

    def __post_init__(self) -> None:
        check_fields(self, Environment, "env.")
        is_alone = self.controlled == "ego"
        require(is_alone or not self.reactive, "env.reactive", self.reactive, "needs env.controlled=ego")
        require(
            not (is_alone and self.replayed), "env.replayed", self.replayed, "needs env.controlled=vehicles"
        )

    def arguments(self, slots: int) -> dict[str, Any]:
        """A DrivingEnv's, but for the user's code. Reactive slots are spread evenly among the threads."""
        settings = {key: value for key, value in asdict(self).items() if key not in ("observation", "reward")}
        counts = np.floor(np.arange(slots + 1) * settings.pop("reactive") + 0.5)
        modes = np.where(np.diff(counts), "reactive", "nonreactive").tolist()
        return settings | {"mode": modes if self.controlled == "ego" else None}
