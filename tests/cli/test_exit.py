"""How the command ends: with its own status, and with the user's open files written."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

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
