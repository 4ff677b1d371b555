import os
import re
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow


def test_the_oldest_supported_numpy_tracks_and_scores_alike(town_root, tmp_path, cli):
    oldest = re.search(r'"numpy>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())[1]
    install = [
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-compile",
        "--target",
        "old",
        f"numpy=={oldest}.*",
    ]
    subprocess.run([sys.executable, "-m", *install], check=True)

    def with_old(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "old")}
        return subprocess.run(
            [sys.executable, *arguments], env=environment, capture_output=True, text=True, check=True
        )

    assert with_old("-c", "import numpy; print(numpy.__version__)").stdout.startswith(oldest)
    with_old(
        "-m",
        "pytest",
        f"{ROOT}/tests/simulation/test_controller.py::test_a_straight_or_standing_plan_is_held_exactly",
    )
    keys = [
        "simulate",
        f"data.root={town_root}",
        "planner=log_future",
        "scenario_filter.limit_total_scenarios=4",
        "workers=1",
    ]
    with_old("-m", "planner", *keys, "output_dir=then")
    assert cli(*keys, "output_dir=now")[0] == 0
    then, now = (pq.read_table(f"{run}/scores.parquet")["score"].to_pylist() for run in ("then", "now"))
    assert then == pytest.approx(now, abs=1e-9)
