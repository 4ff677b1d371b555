from planner.support.checkpoint_file import load_checkpoint as load_checkpoint
from planner.trainer.aggregation import merge_metrics as merge_metrics
from planner.trainer.config import (
    OptimizerConfig as OptimizerConfig,
    ScheduleConfig as ScheduleConfig,
    TrainerConfig as TrainerConfig,
)
from planner.trainer.distributed import gather as gather, is_main_process as is_main_process
from planner.trainer.loggers import Logger as Logger
from planner.trainer.task import Hook as Hook, Pause as Pause, Samples as Samples, Step as Step, Task as Task
from planner.trainer.trainer import Trainer as Trainer
from planner.trainer.training import FitResult as FitResult
