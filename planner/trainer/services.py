"""Loggers for Weights & Biases and MLflow. Each takes its address and account from its own environment variables."""

import logging
import os
import re
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from planner.support.environment import environment
from planner.support.errors import InputError
from planner.support.locks import file_lock

log = logging.getLogger(__name__)

_METRICS_AND_SETTINGS_ONLY: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "host": "",
    "save_code": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}
_LONGEST_NAME, _LONGEST_VALUE = 250, 6000  # MLflow's limits
_WANDB_WAITS = "init_timeout", "finish_timeout"  # Python cannot exit while wandb waits for its server


@contextmanager
def open_wandb(output_dir: Path, settings: Mapping[str, Any], run_id: str | None) -> Iterator["_Wandb"]:
    waits_s: Any = {name: float(os.environ.get(f"WANDB_{name.upper()}", 20)) for name in _WANDB_WAITS}
    with _unless_set(WANDB_ERROR_REPORTING="false"):
        import wandb

        try:
            run = wandb.init(
                id=run_id,
                resume="allow" if run_id else None,
                name=None if run_id else os.environ.get("WANDB_NAME", output_dir.name),
                dir=os.environ.get("WANDB_DIR", output_dir),
                config=dict(settings),
                allow_val_change=True,
                reinit="create_new",  # a run of the user's own stays as it is
                settings=wandb.Settings(**_METRICS_AND_SETTINGS_ONLY, **waits_s),
            )
        except wandb.Error as error:
            is_outage = type(error) is wandb.errors.CommError and "timed out" in str(error).lower()
            raise (TimeoutError if is_outage else InputError)(
                f"trainer.loggers: wandb cannot start a run: {error}"
            ) from error
        exit_code = 1
        try:
            run.define_metric("*", step_metric="step")
            yield _Wandb(run)
            exit_code = 0
        finally:
            run.finish(exit_code)


class _Wandb:
    def __init__(self, run: Any) -> None:
        self.run, self.run_id = run, run.id

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        # As a value: wandb's own step drops a record that is behind it, as after resuming.
        self.run.log({**metrics, "step": step})


@contextmanager
def open_mlflow(output_dir: Path, settings: Mapping[str, Any], run_id: str | None) -> Iterator["_Mlflow"]:
    # Its own retries take minutes to say that a server is down. `BackgroundLogger` tries again.
    with _unless_set(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_HTTP_REQUEST_MAX_RETRIES="0"):
        import mlflow

        with _mlflow_errors("start a run"), _alone_in(mlflow.get_tracking_uri()):
            client = mlflow.MlflowClient()
            run = _continued(client, run_id) or client.create_run(
                _experiment(client), run_name=output_dir.name
            )
            logger = _Mlflow(client, run.info.run_id)
            logger.log_settings(settings, run.data.params)
        status = "FAILED"
        try:
            yield logger
            status = "FINISHED"
        finally:
            with _mlflow_errors("end the run"):
                client.set_terminated(logger.run_id, status)


def _alone_in(uri: str) -> Any:
    """MLflow makes an SQLite file's tables in many transactions, which two processes must not mix."""
    if not uri.startswith("sqlite"):
        return nullcontext()
    from sqlalchemy import make_url

    path = Path(make_url(uri).database or "mlflow.db")
    return file_lock(path.with_name(f".{path.name}.lock"))


class _Mlflow:
    def __init__(self, client: Any, run_id: str) -> None:
        self.client, self.run_id = client, run_id

    def log_settings(self, settings: Mapping[str, Any], known: Mapping[str, str]) -> None:
        """A parameter cannot change, so a setting that has changed on resuming becomes a tag."""
        from mlflow.entities import Param, RunTag

        texts = {_mlflow_name(name): str(value)[:_LONGEST_VALUE] for name, value in settings.items()}
        params = [Param(name, text) for name, text in texts.items() if name not in known]
        tags = [RunTag(name, text) for name, text in texts.items() if known.get(name, text) != text]
        self.client.log_batch(self.run_id, params=params, tags=tags)

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now_ms = time.time_ns() // 10**6
        points = [Metric(_mlflow_name(name), value, now_ms, step) for name, value in metrics.items()]
        with _mlflow_errors(f"take the metrics of step {step}"):
            self.client.log_batch(self.run_id, metrics=points)


def _continued(client: Any, run_id: str | None) -> Any:
    from mlflow import MlflowException

    if run_id is None:
        return None
    try:
        run = client.get_run(run_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        run = None
    if run is None or run.info.lifecycle_stage != "active":
        log.warning("MLflow no longer has the run %s, so a new one starts.", run_id)
        return None
    client.update_run(run_id, status="RUNNING")
    return run


def _experiment(client: Any) -> str:
    from mlflow import MlflowException

    if not (name := os.environ.get("MLFLOW_EXPERIMENT_NAME")):
        return os.environ.get("MLFLOW_EXPERIMENT_ID", "0")
    if not (found := client.get_experiment_by_name(name)):
        try:
            return client.create_experiment(name)
        except MlflowException:
            if not (found := client.get_experiment_by_name(name)):  # else another job was quicker
                raise
    return found.experiment_id


def _mlflow_name(name: str) -> str:
    """MLflow takes plain relative paths alone. A checksum keeps the names that had to change apart."""
    parts = re.sub(r"[^/\w.\- ]", "_", name).split("/")
    plain = "/".join(part if part.strip(".") else "_" for part in parts)
    if plain == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{plain[: _LONGEST_NAME - 9]}-{zlib.crc32(name.encode()):08x}"


@contextmanager
def _mlflow_errors(action: str) -> Iterator[None]:
    """Tells a server that is down or busy from one that refuses."""
    from mlflow import MlflowException

    try:
        yield
    except MlflowException as error:
        status = error.get_http_status_code()
        kind = ConnectionError if status == 429 or status >= 500 else InputError
        raise kind(f"trainer.loggers: mlflow cannot {action}: {error}") from error


def _unless_set(**defaults: str) -> Any:
    return environment({name: os.environ.get(name, value) for name, value in defaults.items()})
