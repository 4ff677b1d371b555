"""Learning-rate schedules. Each is a pure function of the step and epoch, so there is nothing to restore."""

import math

from planner.trainer.config import ScheduleConfig

NEEDS_LENGTH = ("cosine", "one_cycle")


def lr_factor(config: ScheduleConfig, step: int, total_steps: int | None, epoch: int, falls: int) -> float:
    """The share of the peak rate for the step that follows `step` finished ones and `falls` plateaus."""
    if config.name == "multi_step":
        factor = config.gamma ** sum(epoch >= milestone for milestone in config.milestones)
    elif config.name == "plateau":
        factor = config.gamma**falls
    elif config.name in NEEDS_LENGTH:
        rising, height = _cycle(config, step, total_steps)
        floor = config.start_factor if rising else config.final_factor
        factor = floor + (1 - floor) * height
    else:
        factor = 1.0
    if step < config.warmup_steps:
        factor *= (step + 1 if config.warmup == "linear" else 1) / config.warmup_steps
    return factor


def cycled_momentum(config: ScheduleConfig, step: int, total_steps: int | None) -> float | None:
    """One-cycle's momentum, which falls as the rate rises; None where the optimiser's own holds."""
    if config.name != "one_cycle" or config.momentum_range is None:
        return None
    at_peak, at_ends = config.momentum_range
    return at_ends + (at_peak - at_ends) * _cycle(config, step, total_steps)[1]


def _cycle(config: ScheduleConfig, step: int, total_steps: int | None) -> tuple[bool, float]:
    """Whether the curve is rising, and its height from 0 to 1. It starts when warm-up ends."""
    assert total_steps is not None
    step, steps = max(step - config.warmup_steps, 0), total_steps - config.warmup_steps
    peak = max(config.peak_at * steps - 1, 0) if config.name == "one_cycle" else 0
    if step < peak:
        return True, (1 - math.cos(math.pi * step / peak)) / 2
    fallen = min((step - peak) / (steps - 1 - peak), 1) if step > peak else 0
    return False, (1 + math.cos(math.pi * fallen)) / 2
