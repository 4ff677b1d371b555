import subprocess
import sys
from dataclasses import fields, is_dataclass

import pytest

import planner.trainer
from planner.support.errors import InputError
from planner.trainer import OptimizerConfig, ScheduleConfig, TrainerConfig


@pytest.mark.slow
def test_settings_load_without_torch():
    code = "import sys; from planner.trainer import TrainerConfig; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_exported_name_loads():
    assert all(getattr(planner.trainer, name).__name__ == name for name in planner.trainer.__all__)


@pytest.mark.parametrize(
    ("kind", "prefix"),
    [
        (TrainerConfig, "trainer"),
        (OptimizerConfig, "trainer.optimizer"),
        (ScheduleConfig, "trainer.schedule"),
    ],
)
def test_every_key_has_help_and_refuses_nonsense_by_name(kind, prefix):
    for setting in fields(kind):
        assert is_dataclass(setting.type) or setting.metadata["help"]  # a section shows its own keys
        for nonsense in (-2, float("nan"), ""):
            with pytest.raises(InputError, match=f"{prefix}.{setting.name}="):
                kind(**{setting.name: nonsense})


@pytest.mark.parametrize("settings", [{"val_check_interval": 1.5}, {"batch_size": None}, {"max_epochs": 2.0}])
def test_near_misses_are_refused(settings):
    with pytest.raises(InputError, match=f"trainer.{next(iter(settings))}"):
        TrainerConfig(**settings)


def test_max_steps_alone_lifts_the_epoch_limit():
    assert TrainerConfig().epoch_limit is not None
    assert TrainerConfig(max_steps=5).epoch_limit is None
    assert TrainerConfig(max_steps=5, max_epochs=2).epoch_limit == 2
