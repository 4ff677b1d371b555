import json
import os
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.cli.launchers import PLANNER, records, running, slurm_task
from tests.cli.test_whole_road import TINY
from tests.conftest import ROOT
from tests.trainer.ranks import PATIENCE_S, free_port, wait_until
from tests.trainer.toys import saved

pytestmark = pytest.mark.slow


@contextmanager
def srun(folder, keys_by_rank, job, restarts=0):
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                running([*PLANNER, "train", *keys], folder, f"{rank}.log", slurm_task(rank, 2, job, restarts))
            )
            for rank, keys in enumerate(keys_by_rank)
        ]


def test_srun_starts_one_training_and_a_requeued_job_resumes_it(town_root, tmp_path):
    keys = [
        f"data.root={town_root}",
        "scenario_filter.limit_total_scenarios=60",
        *TINY,
        "trainer.batch_size=2",
    ]
    keys += ["trainer.max_steps=60", "trainer.val_check_interval=60", "trainer.log_every_steps=1"]
    keys += ["trainer.accelerator=cpu", "rollouts.at_steps=[1]", "rollouts.scenarios=2"]
    job = free_port()
    with srun(tmp_path, [keys] * 2, job) as tasks:
        wait_until(
            lambda: (
                tasks[0].poll() is not None or any(len(records(run)) > 2 for run in tmp_path.glob("runs/*/*"))
            )
        )
        for task in tasks:
            task.terminate()
        assert [task.wait(PATIENCE_S) for task in tasks] == [130, 0], (tmp_path / "0.log").read_text()
    said = (tmp_path / "0.log").read_text()
    assert [said.count(words) for words in ("Cached 60", "cpu, 2 processes", "Step 1: reached")] == [1] * 3
    assert (tmp_path / "1.log").read_text() == ""
    (run,) = tmp_path.glob("runs/*/*")
    stopped_at = saved(run)["step"]

    with srun(tmp_path, [keys] * 2, job, restarts=1) as tasks:
        assert [task.wait(PATIENCE_S) for task in tasks] == [0, 0], (tmp_path / "0.log").read_text()
    said = (tmp_path / "0.log").read_text()
    assert f"at step {stopped_at}." in said and "reached" not in said
    assert list(tmp_path.glob("runs/*/*")) == [run]
    assert json.loads((run / "summary.json").read_text())["steps"] == 60
    assert [each["step"] for each in records(run) if "train/loss" in each] == list(range(1, 61))


def test_tasks_that_were_meant_as_separate_runs_are_refused(town_cache, tmp_path):
    keys = [[f"cache.path={town_cache}", "trainer.accelerator=cpu", f"seed={rank}"] for rank in range(2)]
    with srun(tmp_path, keys, free_port()) as tasks:
        assert [task.wait(PATIENCE_S) for task in tasks] == [2, 2]
    assert "seed: differs between ranks 0 and 1" in (tmp_path / "0.log").read_text()


@pytest.mark.parametrize(
    ("array", "folder", "job"),
    [({}, "full", "70"), ({"SLURM_ARRAY_JOB_ID": "70", "SLURM_ARRAY_TASK_ID": "3"}, "full3", "70_3")],
)
def test_the_manuals_script_requeues_its_own_task_alone(array, folder, job):
    """One task of an array has the array's number for its own, which to scontrol means every task."""
    script = (ROOT / "docs/training.md").read_text().split("#!/bin/bash")[1].split("```")[0]
    slurm = 'srun() { echo "${@: -1}"; return 130; }; scontrol() { echo "$@"; }'
    env = os.environ | {"SLURM_JOB_ID": "70"} | array
    done = subprocess.run(["bash", "-c", slurm + script], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (130, f"output_dir=runs/{folder}\nrequeue {job}\n")
