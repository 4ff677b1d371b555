"""The GPUs that processes can be given."""

import os
from collections.abc import Sequence

from planner.support.ray_cluster import is_private, ray_session

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def local_gpus() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def ray_gpus(address: str | None) -> int:
    if is_private(address):
        return local_gpus()
    with ray_session(address, 1):
        import ray

        return int(ray.cluster_resources().get("GPU", 0))


def visible_gpus() -> list[str]:
    """Their names, for `showing`."""
    if _VISIBLE not in os.environ:
        return list(map(str, range(local_gpus())))
    return os.environ[_VISIBLE].replace(",", " ").split()


def showing(names: Sequence[str]) -> dict[str, str]:
    return {_VISIBLE: ",".join(names)}


def showing_only(index: int) -> dict[str, str]:
    """The environment of a process whose `cuda` is this one's `cuda:index`."""
    return showing([visible_gpus()[index] if _VISIBLE in os.environ else str(index)])
