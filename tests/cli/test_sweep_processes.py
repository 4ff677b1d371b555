"""A sweep's real processes under each local launcher: signals, and the GPUs that jobs are shown."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from planner.support.locks import file_lock
from tests.cli.launchers import PLANNER, records
from tests.cli.test_whole_road import TINY
from tests.trainer.ranks import PATIENCE_S, wait_until
from tests.trainer.toys import saved

pytestmark = pytest.mark.slow

MEETING = """
import os, pathlib, time
pathlib.Path(f"{os.getpid()}.gpus").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
while len(list(pathlib.Path().glob("*.gpus"))) < 3:
    time.sleep(0.05)
os._exit(0)
"""


def hear_signals():
    """Tests that run in the background inherit these as ignored."""
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)


@contextmanager
def training_sweep(folder, cache, *keys):
    """Yields the sweep's process, which leads a group, once its first job has taken a step."""
    endless = "trainer.max_steps=1000000", "trainer.val_check_interval=1000000", "trainer.log_every_steps=1"
    command = *PLANNER, "train", "-m", f"cache.path={cache}", *TINY, *endless, "trainer.accelerator=cpu"
    with (folder / "log").open("w") as log:
        sweep = subprocess.Popen(
            [*command, *keys, "output_dir=sweep"],
            cwd=folder,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=hear_signals,
        )
    try:
        wait_until(lambda: sweep.poll() is not None or records(folder / "sweep/0"))
        assert sweep.poll() is None, (folder / "log").read_text()
        yield sweep
    finally:
        with suppress(ProcessLookupError):
            os.killpg(sweep.pid, signal.SIGKILL)
        sweep.wait()


def assert_saved_and_stopped(job):
    with file_lock(job / ".lock", 0) as is_free:
        assert is_free
    assert saved(job)["step"] == records(job)[-1]["step"]
    assert json.loads((job / "summary.json").read_text())["stopped_by"] == "signal"


@pytest.mark.parametrize(
    ("keys", "send", "number"),
    [
        (["seed=0,1"], os.kill, signal.SIGTERM),
        (
            ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
            os.killpg,
            signal.SIGINT,
        ),  # one worker is idle
        (
            ["hydra/launcher=submitit_local", "hydra/sweeper=optuna", "hydra.sweeper.n_jobs=1", "seed=0,1"],
            os.kill,
            signal.SIGHUP,
        ),
    ],
)
def test_a_signal_ends_a_sweep_once_its_jobs_have_saved(tmp_path, town_cache, keys, send, number):
    with training_sweep(tmp_path, town_cache, *keys) as sweep:
        send(sweep.pid, number)
        assert sweep.wait(PATIENCE_S) == 130
        assert_saved_and_stopped(tmp_path / "sweep/0")
    said = (tmp_path / "log").read_text()
    assert "did not finish" in said and "Traceback" not in said
    assert not list(tmp_path.glob("sweep/1/*")) and not list(tmp_path.glob("sweep/.outcomes-*"))


def test_the_job_of_a_sweep_that_is_killed_saves_and_stops(tmp_path, town_cache):
    with training_sweep(tmp_path, town_cache) as sweep:
        sweep.kill()
        wait_until((tmp_path / "sweep/0/summary.json").exists)
        assert_saved_and_stopped(tmp_path / "sweep/0")


def test_at_submitits_warning_a_job_saves_before_it_is_requeued(tmp_path, town_cache):
    def child_of(pid):
        return int(subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, check=True).stdout)

    job = tmp_path / "sweep/0"
    with training_sweep(tmp_path, town_cache, "hydra/launcher=submitit_local") as sweep:
        task = child_of(child_of(sweep.pid))
        for pid in (child_of(task), task):  # Slurm tells every process of a step
            os.kill(pid, signal.SIGUSR2)
        wait_until((job / "summary.json").exists)
        step = json.loads((job / "summary.json").read_text())["steps"]
        wait_until(lambda: len(records(job)) > step + 10)
        sweep.terminate()
        assert sweep.wait(PATIENCE_S) == 130
    said = "".join(path.read_text() for path in tmp_path.glob("sweep/.submitit/*/*.err"))
    assert f"Stopped at step {step} and saved" in said and f"at step {step}." in said


@pytest.mark.parametrize(
    ("keys", "shown"),
    [
        (["hydra/launcher=submitit_local", "hydra.launcher.gpus_per_node=2"], {"4,5", "6,7"}),
        (["hydra/launcher=joblib", "hydra.launcher.n_jobs=3"], {"4,5,6,7", "5,6,7,4", "6,7,4,5"}),
    ],
)
def test_jobs_are_spread_over_the_gpus_that_the_sweep_may_use(cli, town_root, monkeypatch, keys, shown):
    """By name alone: no GPU is used."""
    Path("meeting.py").write_text(MEETING)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    jobs = "planner=meeting.py:Planner", "planner.checkpoint=a,b,c", "workers=1", f"data.root={town_root}"
    done = subprocess.run([*PLANNER, "simulate", "-m", *jobs, *keys], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {path.read_text() for path in Path().glob("*.gpus")} == shown
