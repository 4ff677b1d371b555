import os
import subprocess
import sys

import pytest

from planner.support.launcher import launched

BATCH_SCRIPT = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "16", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
SRUN = BATCH_SCRIPT | {
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NUM_TASKS": "16",
    "SLURM_STEP_NUM_NODES": "2",
    "SLURM_STEP_NODELIST": "gpu[07-08]",
    "SLURM_PROCID": "11",
    "SLURM_LOCALID": "3",
}


@pytest.fixture
def under(monkeypatch):
    def launch(variables):
        monkeypatch.setattr("os.environ", variables)
        return launched()

    return launch


@pytest.mark.parametrize("variables", [{}, BATCH_SCRIPT, SRUN | {"SLURM_STEP_NUM_TASKS": "1"}])
def test_a_lone_process_in_a_job_waits_for_no_others(under, variables):
    assert under(variables) is None


@pytest.mark.parametrize(
    ("nodes", "host"),
    [
        ("gpu[07-08]", "gpu07"),
        ("a,b", "a"),
        ("gpu[3,5-6],x[1-2]", "gpu3"),
        ("r[1-2]n[09-10].lan", "r1n09.lan"),
    ],
)
def test_sruns_tasks_meet_at_the_first_node(under, nodes, host):
    rank, size, local_rank, address = under(SRUN | {"SLURM_STEP_NODELIST": nodes})
    assert (rank, size, local_rank, address.rpartition(":")[0]) == (11, 16, 3, f"tcp://{host}")


def test_jobs_and_steps_have_ports_of_their_own_unless_one_is_chosen(under):
    changes = {}, {"SLURM_JOB_ID": "8"}, {"SLURM_STEP_ID": "1"}
    assert len({under(SRUN | change).meeting_point for change in changes}) == 3
    assert under(SRUN | {"MASTER_ADDR": "head", "MASTER_PORT": "5"}).meeting_point == "tcp://head:5"


def test_a_shell_under_srun_runs_alone_but_what_srun_starts_from_there_does_not():
    code = "from planner.support.launcher import launched; print(launched() is None)"
    command, env = [sys.executable, "-c", code], os.environ | SRUN | {"SLURM_PTY_PORT": "4"}
    in_a_terminal = [sys.executable, "-c", f"import pty; pty.spawn({command!r})"]
    options = {"env": env, "text": True, "stdin": subprocess.DEVNULL, "start_new_session": True}
    assert [subprocess.check_output(each, **options).strip() for each in (in_a_terminal, command)] == [
        "True",
        "False",
    ]


def test_torchrun_under_srun_decides(under):
    torchrun = {"RANK": "5", "WORLD_SIZE": "8", "LOCAL_RANK": "1", "MASTER_ADDR": "head"}
    assert under(SRUN | torchrun) == (5, 8, 1, "env://")
