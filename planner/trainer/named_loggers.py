"""The loggers that `trainer.loggers` names: finding, building and closing them."""

import inspect
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from importlib.util import find_spec
from typing import Any

from planner.support.checkpoint_file import plain_metadata
from planner.support.errors import InputError
from planner.support.hashing import short_hash
from planner.support.plugins import is_plugin, load
from planner.support.registry import Registry
from planner.support.validation import require
from planner.trainer.aggregation import flatten
from planner.trainer.background_logger import BackgroundLogger
from planner.trainer.job import Job
from planner.trainer.loggers import Logger

_KEY = "trainer.loggers"
_OFFERED = ("output_dir", "settings", "run_id")
_NO_LOG = "needs a method log(step, metrics)"
_MOST_LISTED = 100

# Each is named as its package and its extra are.
LOGGERS = Registry(
    _KEY, wandb="planner.trainer.services:open_wandb", mlflow="planner.trainer.services:open_mlflow"
)


def logger_factory(name: str) -> Any:
    """What builds the logger. It refuses all that can be known to fail without building it."""
    factory = load(name, _KEY) if is_plugin(name) else LOGGERS.choose(name, "file.py:Name")
    if name in LOGGERS and find_spec(name) is None:
        raise InputError(f"{_KEY}={name} needs an extra. In planner's folder, run: pip install '.[{name}]'")
    require(not inspect.isclass(factory) or hasattr(factory, "log"), _KEY, name, _NO_LOG)
    try:
        inspect.signature(factory).bind(**dict.fromkeys(_wanted(factory)))
    except TypeError as error:
        raise InputError(f"{_KEY}={name}: can be given only {', '.join(_OFFERED)} ({error}).") from error
    return factory


def open_loggers(
    job: Job, settings: Mapping[str, Any], run_ids: Mapping[str, str], stack: ExitStack
) -> dict[str, Logger]:
    """Builds them, for `stack` to close. `run_ids` are those of the training that is being resumed."""
    loggers: dict[str, Logger] = {}
    for name in dict.fromkeys(job.config.loggers):
        offered = {
            "output_dir": job.output_dir.absolute(),
            "settings": _public_metadata(job) | dict(settings),
            "run_id": run_ids.get(name),
        }
        build = partial(_build, name, logger_factory(name), offered)
        loggers[name] = stack.enter_context(BackgroundLogger(f"{_KEY}={name}", build))
    return loggers


def _build(name: str, factory: Any, offered: Mapping[str, Any], stack: ExitStack) -> Any:
    logger = factory(**{key: offered[key] for key in _wanted(factory)})
    if isinstance(logger, AbstractContextManager):
        logger = stack.enter_context(logger) or logger
    elif hasattr(logger, "close"):
        stack.callback(logger.close)
    require(hasattr(logger, "log"), _KEY, name, _NO_LOG)
    return logger


def run_ids_of(loggers: Mapping[str, Logger]) -> dict[str, str]:
    return {name: str(found) for name, each in loggers.items() if (found := getattr(each, "run_id", None))}


def _wanted(factory: Any) -> list[str]:
    return [key for key in _OFFERED if key in inspect.signature(factory).parameters]


def _public_metadata(job: Job) -> dict[str, Any]:
    public = {
        key: _brief(value)
        for key, value in plain_metadata(job.task.metadata).items()
        if not key.startswith("_")
    }
    return {name.replace("/", "."): value for name, value in flatten(public).items()}


def _brief(value: Any) -> Any:
    """A long list, as of the training logs, is no setting: its count and a hash stand for it."""
    if isinstance(value, list | dict) and len(value) > _MOST_LISTED:
        return {"count": len(value), "hash": short_hash(value)}
    return {key: _brief(item) for key, item in value.items()} if isinstance(value, dict) else value
