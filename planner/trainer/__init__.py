"""A training loop for any PyTorch model: exact resume, exact metrics, one process or many.

Names load on first use, so that reading the settings does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from planner.trainer.aggregation import merge_metrics
    from planner.trainer.checkpoints import load_checkpoint
    from planner.trainer.config import OptimizerConfig, ScheduleConfig, TrainerConfig
    from planner.trainer.distributed import gather, is_main_process
    from planner.trainer.hook import Hook, Pause
    from planner.trainer.loggers import Logger
    from planner.trainer.loop import FitResult
    from planner.trainer.task import Samples, Step, Task
    from planner.trainer.trainer import Trainer

__all__ = [
    "FitResult",
    "Hook",
    "Logger",
    "OptimizerConfig",
    "Pause",
    "Samples",
    "ScheduleConfig",
    "Step",
    "Task",
    "Trainer",
    "TrainerConfig",
    "gather",
    "is_main_process",
    "load_checkpoint",
    "merge_metrics",
]

_MODULES = {
    "FitResult": "loop",
    "Hook": "hook",
    "Logger": "loggers",
    "Pause": "hook",
    "OptimizerConfig": "config",
    "Samples": "task",
    "ScheduleConfig": "config",
    "Step": "task",
    "Task": "task",
    "Trainer": "trainer",
    "TrainerConfig": "config",
    "gather": "distributed",
    "is_main_process": "distributed",
    "load_checkpoint": "checkpoints",
    "merge_metrics": "aggregation",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
