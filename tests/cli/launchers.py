"""`planner train` in real processes, as torchrun and srun start them."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

from planner.support.ray_cluster import LOOPBACK_INTERFACE
from tests.trainer.ranks import free_port

PLANNER = sys.executable, "-m", "planner"


def torchrun(size):
    address = "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    return (
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={size}",
        *address,
        "-m",
        "planner",
    )


def slurm_task(rank, size, job, restarts=0):
    variables = {
        "JOB_ID": job,
        "STEP_ID": 0,
        "NTASKS": size,
        "STEP_NUM_TASKS": size,
        "STEP_NUM_NODES": 1,
        "PROCID": rank,
        "LOCALID": rank,
    } | ({"RESTART_COUNT": restarts} if restarts else {})
    return {f"SLURM_{name}": str(value) for name, value in variables.items()}


@contextmanager
def running(command, folder, log, variables=()):
    """Its output goes to the file `log` in `folder`."""
    env = os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE} | dict(variables)
    with (folder / log).open("w") as file:
        process = subprocess.Popen(list(map(str, command)), cwd=folder, env=env, stdout=file, stderr=file)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def records(output):
    """The whole lines of a history that may still be growing."""
    path = output / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
