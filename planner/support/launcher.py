"""What torchrun or Slurm's srun says of this process, in its environment."""

import os
import re
from typing import NamedTuple

_FIRST_PORT, _PORTS = 20_000, 12_000  # below those that Linux hands out by itself


class Launch(NamedTuple):
    """One of several processes that were started together."""

    rank: int
    size: int
    local_rank: int | None  # among those on this machine
    meeting_point: str  # an `init_method` of torch.distributed


def launched() -> Launch | None:
    """torchrun comes first, since srun may have started it."""
    env = os.environ
    if {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= env.keys():
        local_rank = int(env["LOCAL_RANK"]) if "LOCAL_RANK" in env else None
        return Launch(int(env["RANK"]), int(env["WORLD_SIZE"]), local_rank, "env://")
    # A batch script has the job's variables but no step's, and a shell under `srun --pty` runs alone.
    if (size := int(env.get("SLURM_STEP_NUM_TASKS", 1))) == 1 or (
        "SLURM_PTY_PORT" in env and _has_terminal()
    ):
        return None
    alone = env.get("SLURM_STEP_NUM_NODES") == "1"
    host = env.get("MASTER_ADDR") or ("127.0.0.1" if alone else _first_host(env["SLURM_STEP_NODELIST"]))
    # Jobs and steps that share a node must not share a port.
    step = 101 * int(env["SLURM_JOB_ID"]) + int(env["SLURM_STEP_ID"])
    port = env.get("MASTER_PORT") or _FIRST_PORT + step % _PORTS
    return Launch(int(env["SLURM_PROCID"]), size, int(env["SLURM_LOCALID"]), f"tcp://{host}:{port}")


def _has_terminal() -> bool:
    """Tells that shell from the tasks of an srun that was typed there, which inherit its variables."""
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True


def _first_host(nodes: str) -> str:
    """`gpu07` of `gpu[07-09,12],login1`."""
    return re.sub(r"\[(\w+)[^]]*]", r"\1", nodes).split(",")[0]


def slurm_job() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


def is_requeued() -> bool:
    """Whether Slurm has started this job before."""
    return int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0
