"""What makes the processes that torchrun or srun started act as one command."""

import logging
from contextlib import AbstractContextManager
from pathlib import Path

from planner.cli.options import CommandOptions
from planner.cli.output import plain
from planner.support.errors import InputError
from planner.support.hashing import short_hash
from planner.support.launcher import is_requeued, launched, slurm_job
from planner.trainer import TrainerConfig, is_main_process
from planner.trainer.distributed import ProcessGroup, join_group


def launched_ranks(trainer: TrainerConfig) -> AbstractContextManager[ProcessGroup]:
    """Without a launcher, this process alone."""
    return join_group(trainer if launched() else TrainerConfig(accelerator="cpu"))


def joint_output(options: CommandOptions, trainer: TrainerConfig, command: str) -> Path:
    """The one output folder of all the ranks. From here on, only rank 0 speaks."""
    if not is_main_process():
        logging.getLogger("planner").setLevel(logging.ERROR)
    keys = plain(options)
    with launched_ranks(trainer) as group:
        main_keys = group.broadcast(keys)
        # Each machine may have its own paths.
        differing = [key for key in keys if keys[key] != main_keys[key]]
        if keys_at_odds := [
            key for key in differing if key not in ("output_dir", "cache", "data", "workers")
        ]:
            raise InputError(
                f"{keys_at_odds[0]}: differs between ranks 0 and {group.rank}. The processes of one torchrun or "
                f"srun are one `planner {command}`; for separate runs, use a job array."
            )
        default = group.broadcast(_default_output(options, command, short_hash(str(keys))))
    return options.output(command) if options.output_dir else default


def _default_output(options: CommandOptions, command: str, digest: str) -> Path:
    """In a Slurm job it names the job and the options, so that it is found again after a requeue."""
    folder = options.output(command)
    if options.output_dir or not (job := slurm_job()):
        return folder
    ending = f"-job-{job}-{digest[:6]}"
    earlier = sorted(folder.parent.glob(f"*{ending}")) if is_requeued() else []
    return earlier[-1] if earlier else folder.with_name(folder.name + ending)
