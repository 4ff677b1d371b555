"""The trainer's settings. This module does not import torch."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args, get_origin

from planner.support.errors import InputError

DEFAULT_EPOCHS = 20

Rule = tuple[str, Callable[[Any], bool]]
"""What a value must be, in words and as a test."""


def _whole(minimum: int) -> Rule:
    return f"a whole number, {minimum} or more", lambda value: type(value) is int and value >= minimum


def _number(words: str, test: Callable[[float], bool]) -> Rule:
    def holds(value: Any) -> bool:
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return is_number and math.isfinite(value) and test(value)

    return words, holds


def _each(rule: Rule, length: int | None = None) -> Rule:
    words, test = rule
    return (
        f"{'a pair' if length == 2 else 'a list'}, each {words}",
        lambda values: (
            isinstance(values, tuple | list) and length in (None, len(values)) and all(map(test, values))
        ),
    )


_POSITIVE = _number("a number above 0", lambda value: value > 0)
_NOT_NEGATIVE = _number("a number, 0 or more", lambda value: value >= 0)
_BELOW_ONE = _number("a number from 0 to below 1", lambda value: 0 <= value < 1)
_SHARE = _number("a number above 0, at most 1", lambda value: 0 < value <= 1)
_SHARE_OR_COUNT = _number(
    "a share (above 0.0, at most 1.0) or a whole number above 0",
    lambda value: value > 0 and (isinstance(value, int) or value <= 1),
)
_SHARE_COUNT_OR_ZERO = _number(
    "a share (0.0 to 1.0) or a whole number, 0 or more",
    lambda value: value >= 0 and (isinstance(value, int) or value <= 1),
)
_SWITCH: Rule = "true or false", lambda value: isinstance(value, bool)
_NAME: Rule = "a name such as val/loss", lambda value: isinstance(value, str) and bool(value)


def _setting(default: Any, text: str, rule: Rule | None = None) -> Any:
    return field(default=default, metadata={"help": text, "rule": rule})


def _section(kind: type, text: str) -> dict[str, Any]:
    rule = f"a group of keys ({kind.__name__})", lambda value: isinstance(value, kind)
    return {"help": text, "rule": rule}


def _check(config: Any, prefix: str) -> None:
    for setting in fields(config):
        value, rule = getattr(config, setting.name), setting.metadata.get("rule")
        if get_origin(setting.type) is Literal:
            choices = get_args(setting.type)
            rule = f"one of {', '.join(choices)}", choices.__contains__
        if rule is None or (value is None and type(None) in get_args(setting.type)):
            continue
        words, holds = rule
        if not holds(value):
            raise InputError(f"{prefix}.{setting.name}={value!r}: must be {words}.")


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    """The `trainer.optimizer.*` keys."""

    name: Literal["adam", "adamw", "sgd", "muon"] = _setting("adamw", "The optimiser.")
    lr: float = _setting(1e-3, "Peak learning rate; never rescaled by the process count.", _POSITIVE)
    weight_decay: float = _setting(0.0, "Weight decay, decoupled under adamw and muon.", _NOT_NEGATIVE)
    betas: tuple[float, float] = _setting((0.9, 0.999), "Adam's two decay rates.", _each(_BELOW_ONE, 2))
    eps: float = _setting(1e-8, "Adam's guard against division by zero.", _POSITIVE)
    momentum: float = _setting(0.9, "The momentum of SGD and of Muon.", _BELOW_ONE)
    nesterov: bool = _setting(False, "Use Nesterov momentum in SGD.", _SWITCH)

    def __post_init__(self) -> None:
        _check(self, "trainer.optimizer")
        if self.nesterov and not self.momentum:
            raise InputError("trainer.optimizer.nesterov=true needs trainer.optimizer.momentum above 0.")


@dataclass(frozen=True, kw_only=True)
class ScheduleConfig:
    """The `trainer.schedule.*` keys."""

    name: Literal["constant", "cosine", "one_cycle", "multi_step", "plateau"] = _setting(
        "constant", "How the learning rate changes."
    )
    warmup_steps: int = _setting(0, "Steps of warm-up before the schedule starts.", _whole(0))
    warmup: Literal["linear", "constant"] = _setting(
        "linear", "Rise evenly during warm-up, or hold 1/warmup_steps of the rate."
    )
    start_factor: float = _setting(0.1, "one_cycle: the first rate, as a share of the peak.", _SHARE)
    final_factor: float = _setting(
        0.01, "cosine, one_cycle: the last rate, as a share of the peak.", _BELOW_ONE
    )
    peak_at: float = _setting(0.25, "one_cycle: the share of the run spent rising.", _BELOW_ONE)
    momentum_range: tuple[float, float] | None = _setting(
        None, "one_cycle: momentum (or Adam's first beta) at the peak and at the ends.", _each(_BELOW_ONE, 2)
    )
    milestones: tuple[int, ...] = _setting(
        (), "multi_step: epochs at which the rate falls.", _each(_whole(0))
    )
    gamma: float = _setting(0.1, "multi_step, plateau: what each fall multiplies the rate by.", _SHARE)
    patience: int = _setting(3, "plateau: validations without improvement before a fall.", _whole(1))

    def __post_init__(self) -> None:
        _check(self, "trainer.schedule")
        if self.name == "multi_step" and not self.milestones:
            raise InputError("trainer.schedule.name=multi_step needs trainer.schedule.milestones.")


@dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    """The `trainer.*` keys. Where a key takes `int | float`, a float is a share and an int is a count."""

    max_epochs: int | None = _setting(
        None, f"Epoch limit; {DEFAULT_EPOCHS} if neither this nor max_steps is set.", _whole(1)
    )
    max_steps: int | None = _setting(None, "Limit on optimiser steps.", _whole(1))
    max_time: float | None = _setting(None, "Limit in seconds, counted anew at each resume.", _POSITIVE)
    early_stopping_patience: int | None = _setting(
        None, "Stop after this many validations without improvement.", _whole(1)
    )
    min_improvement: float = _setting(
        0.0, "What early stopping and the plateau schedule count as improvement.", _NOT_NEGATIVE
    )

    batch_size: int = _setting(32, "Samples in a batch, for each process.", _whole(1))
    max_batch_weight: float | None = _setting(
        None, "Run a batch in parts when its samples' sizes add up to more than this.", _POSITIVE
    )
    accumulate_batches: int = _setting(1, "Batches in one optimiser step.", _whole(1))
    shuffle: bool = _setting(True, "Shuffle the training samples each epoch.", _SWITCH)
    drop_last: bool = _setting(False, "Leave out an epoch's last training step if it is not full.", _SWITCH)
    loader_workers: int = _setting(0, "Batch-building workers for each process.", _whole(0))
    limit_train_batches: int | float = _setting(
        1.0, "Share or count of batches in an epoch.", _SHARE_OR_COUNT
    )
    limit_val_batches: int | float = _setting(
        1.0, "Share or count of validation batches; 0 for none.", _SHARE_COUNT_OR_ZERO
    )
    limit_test_batches: int | float = _setting(1.0, "Share or count of test batches.", _SHARE_OR_COUNT)

    devices: int = _setting(1, "Training processes, each with a GPU if there are GPUs.", _whole(1))
    accelerator: Literal["auto", "cpu", "cuda"] = _setting("auto", "auto takes CUDA when there is a GPU.")
    precision: Literal["fp32", "bf16", "fp16"] = _setting("fp32", "Precision of the forward pass.")
    tf32: bool = _setting(True, "Allow TensorFloat-32 matrix products on CUDA.", _SWITCH)
    compile: bool = _setting(False, "Compile the model, and a planner's losses, with torch.compile.", _SWITCH)
    deterministic: bool | None = _setting(
        None, "Use repeatable kernels; if unset, on for the CPU and off for CUDA.", _SWITCH
    )

    optimizer: OptimizerConfig = field(
        default_factory=OptimizerConfig, metadata=_section(OptimizerConfig, "The optimiser.")
    )
    schedule: ScheduleConfig = field(
        default_factory=ScheduleConfig, metadata=_section(ScheduleConfig, "The learning-rate schedule.")
    )
    clip_grad_norm: float | None = _setting(None, "Largest norm of the whole gradient.", _POSITIVE)
    clip_grad_value: float | None = _setting(None, "Largest magnitude of a gradient element.", _POSITIVE)
    max_nonfinite_steps: int = _setting(10, "Stop after this many non-finite steps in a row.", _whole(1))

    val_check_interval: int | float = _setting(
        1.0, "Validate after this share of an epoch, or this many steps.", _SHARE_OR_COUNT
    )
    val_every_epochs: int = _setting(1, "Validate only in every n-th epoch.", _whole(1))
    log_every_steps: int = _setting(50, "Steps between training records.", _whole(1))

    monitor: str = _setting("val/loss", "The validation metric that ranks checkpoints.", _NAME)
    monitor_mode: Literal["min", "max"] = _setting("min", "Which way the monitored metric is better.")
    save_top_k: int = _setting(1, "Best checkpoints to keep; -1 for all, 0 for only the last.", _whole(-1))
    checkpoint_on: Literal["validation", "epoch_end"] = _setting(
        "validation", "Which validations compete for save_top_k."
    )
    checkpoint_every_steps: int | None = _setting(None, "Also rewrite last.pt this often.", _whole(1))
    save_weights_only: bool = _setting(False, "Keep training state in last.pt alone.", _SWITCH)
    resume: bool = _setting(False, "Continue the run in output_dir.", _SWITCH)

    def __post_init__(self) -> None:
        _check(self, "trainer")

    @property
    def epoch_limit(self) -> int | None:
        return DEFAULT_EPOCHS if self.max_epochs is None and self.max_steps is None else self.max_epochs
