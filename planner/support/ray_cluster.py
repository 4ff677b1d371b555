"""A connection to the user's Ray cluster, or a private Ray that stays on loopback."""

import importlib.util
import logging
import os
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from planner.support.environment import environment
from planner.support.errors import InputError

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"

# Ray Train says this every second when there is no dashboard to ask.
_NOISE = "Failed to query Ray Train Controller actor state"


@contextmanager
def ray_session(address: str | None, cpus: int) -> Iterator[None]:
    """Join the cluster at `address`, or start a local Ray with `cpus` task slots and stop it afterwards.

    A connection that the caller has already made is used as it is, and left open.
    """
    if importlib.util.find_spec("ray") is None:
        raise InputError("executor=ray needs Ray, which is not installed. Install planner's `ray` extra.")
    with environment({"RAY_DEDUP_LOGS_SKIP_REGEX": os.environ.get("RAY_DEDUP_LOGS_SKIP_REGEX", _NOISE)}):
        import ray

    if ray.is_initialized():
        yield
        return
    with _joined(address) if address else _local(cpus):
        yield


def is_private(address: str | None) -> bool:
    """Whether `ray_session` would start a Ray of its own."""
    return address is None and not ("ray" in sys.modules and sys.modules["ray"].is_initialized())


@contextmanager
def _joined(address: str) -> Iterator[None]:
    import ray

    try:
        ray.init(address=address, logging_level=logging.WARNING)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"ray.address={address}: cannot join that cluster ({error}).") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _local(cpus: int) -> Iterator[None]:
    import ray
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    private = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, makes Ray use 127.0.0.1
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process saved: there is no other node to move to
        "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
        "NCCL_SOCKET_IFNAME": LOOPBACK_INTERFACE,
    }
    # Ray read that switch when it was imported, which may have been long before this call.
    was_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    with tempfile.TemporaryDirectory(prefix="planner-ray-") as home, environment(private):
        # Without this file in its home folder, Ray's head process calls the cloud metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        # Ray makes this cluster's token in that folder only if it does not remember another cluster's.
        forget_token = AuthenticationTokenLoader.instance().reset_cache
        forget_token()
        try:
            with environment(_moved_home(home)):
                ray.init(
                    address="local", num_cpus=cpus, include_dashboard=False, logging_level=logging.WARNING
                )
            yield
        finally:
            ray.shutdown()
            forget_token()
            ray_constants.ENABLE_RAY_CLUSTER = was_enabled


def _moved_home(home: str) -> dict[str, str]:
    """Variables that move HOME, but not the packages and caches that workers find through it."""
    variables = {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}
    if "HOME" in os.environ and not os.environ.get("XDG_CACHE_HOME"):
        variables["XDG_CACHE_HOME"] = str(Path(os.environ["HOME"], ".cache"))
    return variables
