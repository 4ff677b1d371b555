"""Results and lists of logs as `scenario_filter.file`."""

import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from planner.datasets.selection.filter import ScenarioFilter, read_filter
from planner.support.errors import InputError

SCORES = Path(__file__).parents[1] / "fixtures/0.1.0/run/scores.parquet"
LOGS = ("2021.05.12.22.00.38_veh-35_01008_01518", "2021.06.09.17.23.18_veh-38_00773_01140")


def as_csv(parquet, path, separator=","):
    """As pandas writes it, with the index first."""
    table = pq.read_table(parquet)
    with path.open("w", newline="") as file:
        rows = [[index, *row.values()] for index, row in enumerate(table.to_pylist())]
        csv.writer(file, delimiter=separator).writerows([["", *table.column_names], *rows])
    return path


def test_a_runs_scores_select_its_scenarios(tmp_path):
    for path in (SCORES, as_csv(SCORES, tmp_path / "a.csv"), as_csv(SCORES, tmp_path / "b.csv", ";")):
        assert read_filter(path) == ScenarioFilter(scenario_tokens=["00ddcc832603ebc1"])


@pytest.mark.parametrize(
    "pattern", ["aggregator_metric/*", "runner_report.parquet", "metrics/ego_jerk.parquet"]
)
def test_the_devkits_results_select_theirs(shared, tmp_path, pattern):
    (path,) = (shared / "nuplan-real/results/one-scenario").glob(pattern)
    for file in (path, as_csv(path, tmp_path / "a.csv")):
        assert read_filter(file).scenario_tokens == ("8de10fd86b825304",)


def test_a_token_that_a_spreadsheet_spoilt_is_refused_in_results_too(tmp_path):
    (tmp_path / "a.csv").write_text(f"scenario,log_name\n1.23457E+13,{LOGS[0]}\n")
    with pytest.raises(InputError, match="spreadsheet"):
        read_filter(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.json", json.dumps(LOGS)),
        ("train.json", json.dumps(LOGS, indent=2)),
        ("train.txt", "log_name\r\n" + "".join(f"trainval/{log}.db\r\n" for log in LOGS)),
        ("train.yaml", "".join(f"- {log}  # fine\n" for log in LOGS)),
    ],
)
def test_a_list_of_logs_selects_them(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_filter(tmp_path / name) == ScenarioFilter(log_names=LOGS)
