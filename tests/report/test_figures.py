"""Wherever a figure is shown or paired, it says what it covers."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from planner import (
    InputError,
    Recording,
    Run,
    ScenarioFilter,
    Waymo,
    load_episodes,
    rescore,
    simulate,
    write_report,
)
from planner.cli.scores import show_scores
from planner.datasets.dataset import Log
from planner.report.run_scores import RunScores
from planner.report.table import Table
from tests.datasets.made_up_sites import READER, write_site
from tests.datasets.made_up_waymo import drive, write_shard
from tests.datasets.test_fit import Streets, road, site
from tests.report.test_table import as_csv
from tests.simulation.worlds import StraightOn, episode, straight_on

pytestmark = pytest.mark.slow


def drives(speeds, log=None, **keys):
    """At each speed, in a log of its own unless one is named."""
    episodes = [episode(speed=speed, token=f"{n:x}", **keys) for n, speed in enumerate(speeds)]
    logs = [Log(log or f"log{n}", Path("log")) for n in range(len(episodes))]
    return [
        replace(one, scenario=replace(one.scenario, log=own), scene=replace(one.scene, log_name=own.name))
        for one, own in zip(episodes, logs, strict=True)
    ]


class Slow:
    def plan(self, observation):
        return straight_on(observation, 4.0)


class GivesUp(Slow):
    def plan(self, observation):
        if observation.ego[3] > 5:
            raise ValueError("too hard")
        return super().plan(observation)


@pytest.fixture
def shown(capsys, tmp_path):
    """What the terminal, the Markdown table and the report say of some runs."""

    def show(*runs, metrics=("score",)):
        capsys.readouterr()
        show_scores(runs)
        texts = (
            capsys.readouterr().out,
            Table(list(map(RunScores.of, runs)), metrics).text("markdown"),
            write_report(runs, tmp_path / "report").read_text().partition("<footer>")[0],
        )
        return [" ".join(text.split()) for text in texts]

    return show


def as_released(run):
    """The same run without the columns that the first two releases lacked."""
    copy = shutil.copytree(run.path, run.path.with_name(f"{run.path.name}-released"))
    older = run.scores.drop_columns(["scenario_length_s", "overlap_group", "data_hash"])
    pq.write_table(older, copy / "scores.parquet")
    return Run.open(copy)


def test_failing_on_the_hardest_scenarios_raises_no_figure(tmp_path, shown):
    slow, quitter = simulate(drives([4.0] * 2 + [9.0] * 10), [Slow, GivesUp], tmp_path / "runs")
    assert quitter.summary["failed"] == 10 and quitter.score > slow.score
    with_zeros = quitter.score * 2 / 12
    difference = quitter.compare(slow)
    assert (difference.mean, difference.scenarios) == (pytest.approx(with_zeros - slow.score), 12)
    assert difference.low < difference.mean < difference.high < 0

    terminal, table, page = shown(slow, quitter)
    assert f"Score {with_zeros:.4f} with failures as zeros" in terminal
    assert f"{quitter.score:.4f} without the failures" in terminal
    assert f"nonreactive: {difference.mean:+.4f} (95% interval {difference.low:+.4f}" in terminal
    assert f"| {100 * with_zeros:.2f} ({100 * quitter.score:.2f}) ‡ |" in table
    assert f"<strong>{with_zeros:.3f}</strong>" in page and f"<strong>{quitter.score:.3f}" not in page
    assert f"95% interval \N{MINUS SIGN}{-difference.low:.3f}" in page and "which leaves out 0" in page

    (row,) = as_csv(quitter, metrics=("score", "drivable_area_compliance"))
    assert float(row["nonreactive score"]) == pytest.approx(100 * with_zeros)
    assert float(row["nonreactive score without failures"]) == pytest.approx(100 * quitter.score)
    assert float(row["nonreactive drivable_area_compliance"]) == pytest.approx(100 * 2 / 12)
    assert sum(RunScores.of(quitter).points_lost.values()) == pytest.approx(1 - with_zeros)


def test_a_seed_that_fails_everywhere_lowers_the_mean_of_the_seeds(tmp_path):
    class FailsOnce(StraightOn):
        def plan(self, observation):
            return super().plan(observation) if (tmp_path / "0/summary.json").exists() else None

    runs = [simulate(drives([8.0]), FailsOnce, tmp_path / str(seed), seed=seed)[0] for seed in (0, 1)]
    (row,) = as_csv(*runs)
    assert runs[0].score is None and float(row["nonreactive score"]) == pytest.approx(50 * runs[1].score)


def test_a_metric_that_some_scenarios_lack_has_its_count_beside_its_mean(tmp_path, shown):
    def raising(rollout):
        return 1 / int(rollout.ego[0, 3] < 5)

    def blank(rollout):
        return 2.0 if rollout.ego[0, 3] < 5 else math.nan

    (run,) = simulate(drives([4.0, 8.0, 8.0]), StraightOn, tmp_path / "run", metrics=[raising, blank])
    terminal, table, page = shown(run, metrics=("score", "raising", "blank"))
    assert "raising 1.0000 (1 of 3)" in terminal and "blank 2.0000 (1 of 3)" in terminal
    assert f"| {100 * run.score:.2f} | 1 (1 of 3) ‡ | 2 (1 of 3) ‡ |" in table
    assert page.count("</span> in 1 of 3</small>") == 2
    assert as_csv(run, metrics=["blank"])[0]["nonreactive blank scenarios"] == "1"
    assert run.summary["custom_metric_scenarios"] == {"blank": 1, "raising": 1}


def test_scenarios_of_different_lengths_are_marked_and_given_apart(tmp_path, shown):
    long, short = drives([8.0] * 3)[:2], drives([8.0] * 3, steps=30)[2:]
    (mixed,), (even,) = (simulate(some, Slow, tmp_path / str(len(some))) for some in (long + short, long))
    for run in (mixed, as_released(mixed)):
        terminal, table, page = shown(run)
        assert all("1 of 3 s, 2 of 6 s" in text for text in (terminal, table, page)) and "‡ |" in table
        assert f"6 s 2 {even.score:.4f}" in terminal and f"6 s: {even.score:.3f}" in page
    assert not any("Mixes" in text or "‡" in text for text in shown(even))
    assert "Scenarios: 2 in nonreactive (6 s)" in shown(even)[1]


def test_many_scenarios_of_one_moment_give_no_interval(tmp_path, shown):
    runs = simulate(drives([8.0] * 12, log="one"), [StraightOn, Slow], tmp_path / "runs")
    assert runs[1].compare(runs[0]).interval is None
    for some in (runs, list(map(as_released, runs))):
        terminal, _, page = shown(*some)
        assert terminal.count("no interval from 1 independent group") == 3
        assert "in 1 independent group" in page and "leaves out 0" not in page


def test_windows_that_only_their_content_shows_to_overlap_are_one_group(tmp_path):
    class Windows(Streets):
        def parse_log(self, log):
            time_s = (np.arange(200) + 2 * json.loads(log.path.read_text())) / 10
            position = np.column_stack([8 * time_s, np.zeros(200)])
            return Recording.from_rows(
                time_s=time_s,
                track=[0] * 200,
                kind=0,
                position=position,
                heading=np.zeros(200),
                size=(4.5, 1.9),
            )

    site(tmp_path / "north", road(), range(12))
    (run,) = simulate(Windows(tmp_path / "north"), "simple", tmp_path / "run")
    assert [run.summary[key] for key in ("scored", "independent_groups", "score_interval")] == [12, 1, None]


def test_logs_of_one_drive_are_one_group_also_after_rescoring(tmp_path):
    records = [drive(name, 20.0 * place, 91) for place, name in enumerate("abc")]

    class Windows(Waymo):
        groups = property(lambda _: {"a": "drive", "b": "drive"})

    (run,) = simulate(Windows(write_shard(tmp_path / "a.tfrecord", records)), "simple", tmp_path / "run")
    before = run.scores.select(["overlap_group", "data_hash"])
    assert (run.summary["scored"], run.summary["independent_groups"]) == (3, 2)
    assert rescore(run).scores.select(before.column_names) == before


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("sites/north/lanes.csv", ",50", ",15"),
        ("sites/north/drive_north_1.csv", ",4.5,", ",4.6,"),
        ("reader.py", "3.6", "7.2"),
    ],
)
def test_runs_on_edited_data_are_marked_and_not_paired(cli, shown, file, old, new):
    def run(name, *keys):
        reader = shutil.copy("reader.py", f"{name}_{Path(file).stem}.py")  # a module is imported only once
        data = f"data={reader}:Sites", "data.root=sites", "workers=1"
        assert cli("simulate", *data, "planner=simple", f"output_dir={name}", *keys)[0] == 0
        return Run.open(name)

    write_site(Path("sites/north"), drives=2)
    shutil.copy(READER.partition(":")[0], "reader.py")
    before, some = run("before"), run("some", "scenario_filter.log_names=[drive_north_1]")
    assert some.compare(before).scenarios == as_released(some).compare(before).scenarios == 2
    Path(file).write_text(Path(file).read_text().replace(old, new))
    after = run("after")
    for baseline in (before, some, *[as_released(before)] * (file != "reader.py")):
        with pytest.raises(InputError, match="other logs or maps"):
            after.compare(baseline)
    terminal, table, page = shown(before, after)
    assert "not compared" in terminal and "not compared" in page and "Paired difference" not in page
    assert table.count("† |") == 1 and "other logs or maps" in table
    assert "other logs or maps" in as_csv(before, after)[1]["nonreactive remarks"]


def test_episodes_are_paired_with_their_dataset_but_not_with_other_episodes_or_modes(town, tmp_path):
    one = {"scenario_filter": ScenarioFilter(limit_total_scenarios=1), "split": "train"}
    read, open_loop = simulate(town, "simple", tmp_path / "a", modes=["nonreactive", "open_loop"], **one)
    assert simulate(load_episodes(town, **one), "simple", tmp_path / "b")[0].compare(read).mean == 0
    with pytest.raises(InputError, match="one is nonreactive and the other open_loop"):
        read.compare(open_loop)
    (slow,), (fast,) = (simulate(drives([speed]), Slow, tmp_path / str(speed)) for speed in (4.0, 8.0))
    with pytest.raises(InputError, match="other logs or maps"):
        fast.compare(slow)
