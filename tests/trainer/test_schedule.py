import pytest
import torch

from planner.trainer import ScheduleConfig
from planner.trainer.schedule import cycled_momentum, lr_factor


def factors(steps, **settings):
    return [lr_factor(ScheduleConfig(**settings), step, steps, step, 0) for step in range(steps)]


def test_one_cycle_follows_pytorch():
    config = ScheduleConfig(name="one_cycle", momentum_range=(0.85, 0.95))
    sgd = torch.optim.SGD([torch.zeros(1)], momentum=0.9)
    reference = torch.optim.lr_scheduler.OneCycleLR(
        sgd, 1, 50, pct_start=0.25, div_factor=10, final_div_factor=10
    )
    for step in range(50):
        assert lr_factor(config, step, 50, 0, 0) == pytest.approx(sgd.param_groups[0]["lr"])
        assert cycled_momentum(config, step, 50) == pytest.approx(sgd.param_groups[0]["momentum"])
        sgd.step()
        reference.step()


def test_known_curves():
    assert factors(5, name="cosine", warmup_steps=2, final_factor=0.2) == pytest.approx([0.5, 1, 1, 0.6, 0.2])
    assert factors(5, warmup_steps=4, warmup="constant") == [0.25, 0.25, 0.25, 0.25, 1]
    assert factors(4, name="multi_step", milestones=(1, 3), gamma=0.5) == [1, 0.5, 0.5, 0.25]


@pytest.mark.parametrize("name", ["cosine", "one_cycle"])
def test_runs_shorter_than_their_warm_up_or_rise_have_usable_rates(name):
    for steps in range(1, 7):
        for warmup_steps in range(8):
            assert all(0 < factor <= 1 for factor in factors(steps, name=name, warmup_steps=warmup_steps))
