"""How the command ends: with its own status, and with the user's open files written."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

# The file is never closed, so its text reaches the disk only if the collector gets to it at exit.
JOURNAL = """
import os
from planner.planners.simple import SimplePlanner

journal = open(f"journal-{os.getpid()}", "w")

class Mine(SimplePlanner):
    def plan(self, observation):
        journal.write("x" * (observation.step == 0))
        return super().plan(observation)
"""
CALLS_MAIN = "import mine, sys; from planner.cli import main; sys.exit(main({}))"
STARTS = {
    "script": [Path(sys.executable).with_name("planner")],
    "module": [sys.executable, "-m", "planner"],
    "main()": [sys.executable, "-c", CALLS_MAIN.format("")],
    "main(arguments)": [sys.executable, "-c", CALLS_MAIN.format("sys.argv[1:]")],
}


@pytest.mark.parametrize("start", STARTS)
def test_a_file_that_the_user_leaves_open_is_written_at_exit(town_root, tmp_path, start):
    (tmp_path / "mine.py").write_text(JOURNAL)
    keys = f"data.root={town_root}", "scenario_filter.limit_total_scenarios=4", "workers=1"
    command = *STARTS[start], "simulate", "planner=mine.py:Mine", "output_dir=run", *keys
    subprocess.run(command, cwd=tmp_path, check=True)
    assert "".join(path.read_text() for path in tmp_path.glob("journal-*")) == "xxxx"


@pytest.mark.parametrize("arguments", [["--version"], ["--help"], ["simulate", "--help"]])
def test_a_closed_output_gives_no_traceback(arguments):
    command = *STARTS["script"], *arguments
    closed = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *command], capture_output=True)
    assert (closed.returncode, closed.stderr) == (0, b"")
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as unread:
        left = subprocess.run(command, stdout=unread, stderr=subprocess.PIPE)
    assert (left.returncode, left.stderr) == (141, b"")


CRASHING = """
import ctypes, os, sys
from planner.planners.simple import SimplePlanner

class Mine(SimplePlanner):
    def {method}(self, *_):
        {fault}
"""


@pytest.mark.parametrize(
    ("method", "fault", "status", "cause"),
    [
        ("plan", "os._exit(0)", 1, "exited with status 0"),
        ("plan", "ctypes.string_at(0)", 1, "killed by signal 11"),
        ("__init__", "os._exit(0)", 2, "cannot be built"),
        ("__init__", "ctypes.PyDLL(None).sleep(99)", 2, "cannot be built"),
    ],
)
def test_a_planner_that_crashes_or_hangs_does_not_take_the_command_along(
    town_root, tmp_path, method, fault, status, cause
):
    (tmp_path / "mine.py").write_text(CRASHING.format(method=method, fault=fault))
    keys = f"data.root={town_root}", "scenario_filter.limit_total_scenarios=1", "time_limit_s=0.5"
    workers = ["workers=1"] * ("_exit" in fault)  # else unset, which for one scenario is one too
    command = *STARTS["module"], "simulate", "planner=mine.py:Mine", "output_dir=run", *keys, *workers
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr
    assert cause in " ".join((done.stdout + done.stderr).split())
    assert (tmp_path / "run/summary.json").exists() == (status == 1)


def test_a_file_that_exits_on_import_is_no_success(cli, town_root, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "leaves.py").write_text("raise SystemExit(0)")
    status, printed = cli("simulate", f"data.root={town_root}", "planner=leaves.py:Mine")
    assert (status, printed) == (1, "error: your code called sys.exit(0) before the command was done.\n")
