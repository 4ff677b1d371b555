"""What the report writes, and what it leaves alone."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageColor

from planner import InputError
from planner.devkit.read_results import read_devkit_results
from planner.report import write_report
from planner.report.comparison import Comparison
from planner.report.palette import RUNS
from planner.report.run_scores import RunScores


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def data_of(index):
    return json.loads(index.read_text().split('id="report-data">')[1].split("</script>")[0])


def test_paths_and_runs_give_the_same_report(runs, tmp_path):
    write_report(runs, tmp_path / "a")
    write_report([str(runs[0].path.parent.parent), runs[1]], tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert len(list(tmp_path.glob("a/replays/*"))) <= 2 * (8 + 1)


def test_writing_again_removes_only_its_own_leftovers(runs, tmp_path):
    write_report(runs, tmp_path / "a")
    (tmp_path / "a/replays/mine.js").write_text("mine")
    write_report(runs[1], tmp_path / "a")
    (tmp_path / "a/replays/mine.js").unlink()
    write_report(runs[1], tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_another_page_is_not_overwritten(runs, tmp_path):
    (tmp_path / "index.html").write_text("my site")
    with pytest.raises(InputError, match=r"index\.html: is not a report"):
        write_report(runs, tmp_path)
    assert list(contents(tmp_path).values()) == [b"my site"]


def test_runs_of_one_planner_are_told_apart_by_folder(runs, tmp_path):
    copies = [shutil.copytree(runs[1].path, tmp_path / name / "run") for name in ("before", "after")]
    labels = [run["label"] for run in data_of(write_report(copies, tmp_path))["runs"]]
    assert labels == ["simple (before)", "simple (after)"]


def test_a_comparison_pairs_only_what_both_scored(tmp_path):
    def run(**scores):
        rows = [
            {"scenario": k, "log_name": "log", "scenario_type": "turn", "score": v} for k, v in scores.items()
        ]
        return RunScores(planner="made up", mode="reactive", path=tmp_path, rows=rows)

    comparison = Comparison(
        run(a=1.0, b=0.5, c=0.2, d=0.0, e=1.0), run(a=0.0, b=0.9, c=0.2, d=np.nan, e=None, f=1.0)
    )
    assert comparison.difference.mean == pytest.approx(-0.2)
    assert [pair.after["scenario"] for pair in comparison.worse + comparison.better] == ["a", "b"]
    assert comparison.unpaired == 3
    (shown,) = data_of(write_report(comparison.candidate, tmp_path))["runs"]
    assert [row["score"] for row in shown["rows"]] == [0.0, 0.9, 0.2, None, None, 1.0]


def test_the_command_records_itself_and_can_be_repeated(cli, runs, tmp_path):
    for title in ("first", "second"):
        status, printed = cli("report", runs[0].path, "output_dir=out", f"title={title}")
        assert status == 0
        assert f"title: {title}" in (tmp_path / "out/config.yaml").read_text()
    assert (tmp_path / "out/index.html").as_uri() in printed
    assert json.loads((tmp_path / "out/summary.json").read_text())["report"] == "index.html"


@pytest.mark.parametrize("inner", ["", "simple/nonreactive"])
def test_a_runs_own_files_are_kept(cli, runs, tmp_path, inner):
    folder = shutil.copytree(runs[0].path.parent.parent, tmp_path / "runs") / inner
    before = contents(folder)
    assert cli("report", folder, f"output_dir={folder}")[0] == 0
    assert {
        path: data for path, data in contents(folder).items() if path.suffix not in (".html", ".js")
    } == before
    assert (folder / "index.html").exists()


def test_refusals_name_their_cause_and_write_nothing(cli, runs, tmp_path):
    (shutil.copytree(runs[0].path, tmp_path / "killed") / "summary.json").unlink()
    for arguments, cause in (
        ([], "Name the runs"),
        (["nowhere"], "nowhere: not a run"),
        (["killed"], "killed: this run is unfinished"),
        ([runs[0].path, "gif=abc"], "gif=abc"),
    ):
        status, printed = cli("report", *arguments, "output_dir=out")
        assert (status, cause in printed) == (2, True), printed
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_run_leads_to_its_training_until_the_checkpoint_changes(cli, town_root, checkpoint, tmp_path):
    shutil.copytree(checkpoint.parent.parent, tmp_path / "work/first")
    keys = f"data.root={town_root}", f"planner.checkpoint=work/first/checkpoints/{checkpoint.name}"
    cli("simulate", *keys, "planner=ml", "scenario_filter.limit_total_scenarios=1", "output_dir=work/run")
    moved = (tmp_path / "work").rename(tmp_path / "moved")
    (training,) = data_of(write_report(moved / "run", tmp_path))["trainings"]
    assert (training["name"], training["charts"][0]["title"]) == ("first", "loss")
    manifest = json.loads((moved / "run/run.json").read_text())
    del manifest["checkpoint"]  # as the first release wrote it
    (moved / "run/run.json").write_text(json.dumps(manifest))
    assert data_of(write_report(moved / "run", tmp_path))["trainings"] == [training]
    (moved / "first/checkpoints" / checkpoint.name).write_text("other weights")
    assert data_of(write_report(moved / "run", tmp_path))["trainings"] == []


def test_devkit_results_are_shown_beside_ours(cli, shared, runs, tmp_path):
    folder = shared / "golden/simulation/layout/closed_loop_nonreactive_agents"
    assert cli("report", folder, runs[0].path, "output_dir=.")[0] == 0
    (theirs,), (shown, ours) = read_devkit_results(folder), data_of(tmp_path / "index.html")["runs"]
    assert f"<strong>{theirs.score:.3f}</strong>" in (tmp_path / "index.html").read_text()
    assert [row["replay"] for row in shown["rows"]] == [None] * theirs.scored
    assert all(row["replay"] for row in ours["rows"])


@pytest.mark.slow
def test_a_gif_shows_the_ego_moving_in_real_time_whatever_its_name(cli, altered, runs, tmp_path):
    rollout = max((found for found, _ in runs[0]), key=lambda found: found.ego[:, 3].sum())
    run = altered(1, **vars(rollout) | {"planner": r"../$\nonsense{$"})
    assert cli("report", run.path, f"gif={rollout.scenario}", "output_dir=.")[0] == 0
    (path,) = tmp_path.glob("*.gif")
    with Image.open(path) as gif:
        assert (gif.n_frames, gif.info["duration"]) == (len(rollout), 100)
        places = []
        for frame in (0, gif.n_frames - 1):
            gif.seek(frame)
            rows, columns = (
                (np.asarray(gif.convert("RGB")) == ImageColor.getrgb(RUNS[0])).all(axis=2).nonzero()
            )
            places.append(np.array([columns.mean(), -rows.mean()]))
    shown, driven = places[1] - places[0], rollout.ego[-1, :2] - rollout.ego[0, :2]
    assert shown @ driven > 0.9 * np.linalg.norm(shown) * np.linalg.norm(driven)
