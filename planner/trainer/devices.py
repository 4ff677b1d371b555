"""Which device each process takes, and whether there are enough."""

import logging
import socket

import torch

from planner.support.errors import InputError
from planner.support.gpus import local_gpus
from planner.trainer.config import TrainerConfig
from planner.trainer.runtime import precision_on

log = logging.getLogger(__name__)


def uses_cuda(config: TrainerConfig, gpus: int, processes: int, where: str = "this machine") -> bool:
    """Whether processes that must share these GPUs run on them. Raises InputError if there are too few."""
    if config.accelerator == "cuda" and not gpus:
        raise InputError(
            f"trainer.accelerator=cuda, but no GPU is found on {where}. "
            "To go without, set trainer.accelerator=cpu."
        )
    if config.accelerator != "cpu" and 0 < gpus < processes:
        raise InputError(
            f"trainer.devices={processes}, but {where} has {gpus} GPU{'s' * (gpus > 1)}. "
            "Lower trainer.devices, or set trainer.accelerator=cpu."
        )
    return config.accelerator != "cpu" and gpus > 0


def take_device(config: TrainerConfig, local_rank: int | None) -> torch.device:
    if not uses_cuda(config, gpus := local_gpus(), 1):
        return torch.device("cpu")
    if local_rank is not None:
        torch.cuda.set_device(local_rank % gpus)  # Slurm may show each task its own GPU alone
    return torch.device("cuda", torch.cuda.current_device())


def device_id(device: torch.device) -> str:
    """The same in every process that uses this GPU, under whatever index."""
    if device.type == "cpu":
        return "cpu"
    return f"{socket.gethostname()} {torch.cuda.get_device_properties(device).uuid}"


def require_own_gpus(names: list[str]) -> None:
    gpus = len(set(names) - {"cpu"})
    if 0 < gpus < len(names):
        raise InputError(
            f"The launcher started {len(names)} processes, but they have {gpus} GPU{'s' * (gpus > 1)}. "
            "Start one for each GPU, or set trainer.accelerator=cpu."
        )


def log_device(config: TrainerConfig, on_cuda: bool, processes: int) -> None:
    is_here = not on_cuda or local_gpus()  # a Ray driver may have no GPU
    if on_cuda:
        kind = f" ({torch.cuda.get_device_name()})" if is_here else ""
        device = f"cuda, {processes} GPU{'s' * (processes > 1)}{kind}"
    else:
        device = f"cpu, {processes} process{'es' * (processes > 1)}"
    precision = precision_on("cuda" if on_cuda else "cpu", config.precision) if is_here else config.precision
    log.info("Device: %s, in %s.", device, precision)
    if config.compile:
        log.info("Compiling at the first step. That takes minutes once, and later runs reuse the code.")
