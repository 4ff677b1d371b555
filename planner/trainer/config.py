"""The trainer's settings. This module does not import torch."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from planner.support.errors import InputError
from planner.support.settings import option
from planner.support.validation import (
    BelowOne,
    NonNegative,
    NonNegativeInt,
    Positive,
    PositiveInt,
    Probability,
    Rule,
    Share,
    check_fields,
    whole,
)

DEFAULT_EPOCHS = 20

MetricName = Annotated[str, Rule("a name such as val/loss", lambda key: isinstance(key, str) and key != "")]


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    """The `trainer.optimizer.*` keys."""

    name: Literal["adam", "adamw", "sgd", "muon"] = option("adamw", "The optimiser.")
    lr: Positive = option(1e-3, "Peak learning rate; never rescaled by the process count.")
    weight_decay: NonNegative = option(0.0, "Weight decay, decoupled under adamw and muon.")
    matrices_only: bool = option(
        False, "Keep biases, norms, embeddings and free parameters out of weight decay and Muon."
    )
    betas: tuple[BelowOne, BelowOne] = option((0.9, 0.999), "Adam's two decay rates.")
    eps: Positive = option(1e-8, "Adam's guard against division by zero.")
    momentum: BelowOne = option(0.9, "The momentum of SGD and of Muon.")
    nesterov: bool = option(False, "Use Nesterov momentum in SGD.")

    def __post_init__(self) -> None:
        check_fields(self, OptimizerConfig, "trainer.optimizer.")
        if self.nesterov and not self.momentum:
            raise InputError("trainer.optimizer.nesterov=true needs trainer.optimizer.momentum above 0.")


@dataclass(frozen=True, kw_only=True)
class ScheduleConfig:
    """The `trainer.schedule.*` keys."""

    name: Literal["constant", "cosine", "one_cycle", "multi_step", "plateau"] = option(
        "constant", "How the learning rate changes."
    )
    warmup_steps: NonNegativeInt = option(0, "Steps of warm-up before the schedule starts.")
    warmup: Literal["linear", "constant"] = option(
        "linear", "Rise evenly during warm-up, or hold 1/warmup_steps of the rate."
    )
    start_factor: Share = option(0.1, "one_cycle: the first rate, as a share of the peak.")
    final_factor: BelowOne = option(0.01, "cosine, one_cycle: the last rate, as a share of the peak.")
    peak_at: BelowOne = option(0.25, "one_cycle: the share of the run spent rising.")
    momentum_range: tuple[BelowOne, BelowOne] | None = option(
        None, "one_cycle: momentum (or Adam's first beta) at the peak and at the ends."
    )
    milestones: tuple[NonNegativeInt, ...] = option((), "multi_step: epochs at which the rate falls.")
    gamma: Share = option(0.1, "multi_step, plateau: what each fall multiplies the rate by.")
    patience: PositiveInt = option(3, "plateau: validations without improvement before a fall.")

    def __post_init__(self) -> None:
        check_fields(self, ScheduleConfig, "trainer.schedule.")
        if self.name == "multi_step" and not self.milestones:
            raise InputError("trainer.schedule.name=multi_step needs trainer.schedule.milestones.")


@dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    """The `trainer.*` keys. Where a key takes `int | float`, a float is a share and an int is a count."""

    max_epochs: PositiveInt | None = option(
        None, f"Epoch limit; {DEFAULT_EPOCHS} if neither this nor max_steps is set."
    )
    max_steps: PositiveInt | None = option(None, "Limit on optimiser steps.")
    max_time: Positive | None = option(None, "Limit in seconds, counted anew at each resume.")
    early_stopping_patience: PositiveInt | None = option(
        None, "Stop after this many validations without improvement."
    )
    min_improvement: NonNegative = option(
        0.0, "What early stopping and the plateau schedule count as improvement."
    )

    batch_size: PositiveInt = option(32, "Samples in a batch, for each process.")
    max_batch_weight: Positive | None = option(
        None, "Run a batch in parts when its samples' sizes add up to more than this."
    )
    accumulate_batches: PositiveInt = option(1, "Batches in one optimiser step.")
    shuffle: bool = option(True, "Shuffle the training samples each epoch.")
    drop_last: bool = option(False, "Leave out an epoch's last training step if it is not full.")
    loader_workers: NonNegativeInt | None = option(
        None,
        "Batch-building workers for each process; if unset, 0 on the CPU, and on CUDA as the cores allow.",
    )
    limit_train_batches: Share | PositiveInt = option(1.0, "Share or count of batches in an epoch.")
    limit_val_batches: Probability | NonNegativeInt = option(
        1.0, "Share or count of validation batches; 0 for none."
    )
    limit_test_batches: Share | PositiveInt = option(1.0, "Share or count of test batches.")

    devices: PositiveInt = option(1, "Training processes, each with a GPU if there are GPUs.")
    accelerator: Literal["auto", "cpu", "cuda"] = option("auto", "auto takes CUDA when there is a GPU.")
    precision: Literal["fp32", "bf16", "fp16", "auto"] = option(
        "fp32", "Precision of the forward pass; auto is bf16 where the hardware has it, and else fp32."
    )
    tf32: bool = option(True, "Allow TensorFloat-32 matrix products on CUDA.")
    compile: bool = option(False, "Compile the model, and a planner's losses, with torch.compile.")
    cuda_graphs: bool = option(False, "With compile on CUDA, replay each step as a CUDA graph.")
    deterministic: bool | None = option(
        None, "Use repeatable kernels; if unset, on for the CPU and off for CUDA."
    )

    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    schedule: ScheduleConfig = field(default_factory=ScheduleConfig)
    clip_grad_norm: Positive | None = option(None, "Largest norm of the whole gradient.")
    clip_grad_value: Positive | None = option(None, "Largest magnitude of a gradient element.")
    ema: BelowOne | None = option(
        None, "Decay of an average of the weights, such as 0.999, which is what gets validated and saved."
    )
    max_nonfinite_steps: PositiveInt = option(10, "Stop after this many non-finite steps in a row.")

    val_check_interval: Share | PositiveInt = option(
        1.0, "Validate after this share of an epoch, or this many steps."
    )
    val_every_epochs: PositiveInt = option(1, "Validate only in every n-th epoch.")
    log_every_steps: PositiveInt = option(50, "Steps between training records.")
    loggers: tuple[str, ...] = option((), "Also send records to wandb, mlflow, or your own file.py:Name.")

    monitor: MetricName = option("val/loss", "The validation metric that ranks checkpoints.")
    monitor_mode: Literal["min", "max"] = option("min", "Which way the monitored metric is better.")
    save_top_k: Annotated[int, whole(-1)] = option(
        1, "Best checkpoints to keep; -1 for all, 0 for only the last."
    )
    checkpoint_on: Literal["validation", "epoch_end"] = option(
        "validation", "Which validations compete for save_top_k."
    )
    checkpoint_every_steps: PositiveInt | None = option(None, "Also rewrite last.pt this often.")
    save_weights_only: bool = option(False, "Keep training state in last.pt alone.")
    resume: bool = option(False, "Continue the run in output_dir.")
    accept_changed_settings: bool = option(False, "Resume though a key that shapes the weights has changed.")

    def __post_init__(self) -> None:
        check_fields(self, TrainerConfig, "trainer.")

    @property
    def epoch_limit(self) -> int | None:
        return DEFAULT_EPOCHS if self.max_epochs is None and self.max_steps is None else self.max_epochs
