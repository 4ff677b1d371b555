import csv
import io
import os
import shutil
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from planner import LQR, Run, simulate
from planner.report.run_scores import RunScores
from planner.report.table import Table
from tests import thinking
from tests.datasets.made_up_waymo import write_drives
from tests.simulation.worlds import episode
from tests.thinking import Thinker

HOSTILE = '=1+1 \\input{x} $a_b$ 50% #1 & [x]|*y* <b> ~^`"-- é\nz'


def compile_latex(table, folder):
    if not shutil.which("pdflatex"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pdflatex is not installed")
    (folder / "paper.tex").write_text(
        f"\\documentclass{{article}}\\begin{{document}}\n{table}\\end{{document}}\n"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def as_csv(*runs, metrics=("score",)):
    return list(csv.DictReader(io.StringIO(Table(list(map(RunScores.of, runs)), metrics).text("csv"))))


@pytest.mark.slow
def test_rows_name_their_keys_and_average_their_seeds(cli, town_root):
    few = (
        f"data.root={town_root}",
        "scenario_filter.limit_total_scenarios=2",
        "workers=1",
        "mode=open_loop,nonreactive",
    )
    for speed, seed in [(2, 0), (2, 1), (2, 2), (6, 0)]:
        keys = f"planner={thinking.__file__}:Thinker", f"planner.speed_mps={speed}", f"planner.seed={seed}"
        assert cli("simulate", *keys, *few, f"output_dir=runs/{speed}-{seed}")[0] == 0
    assert (
        cli("simulate", "planner=idm", *few[:3], "scenario_filter.limit_total_scenarios=3", "output_dir=idm")[
            0
        ]
        == 0
    )
    scores = [100 * Run.open(f"runs/2-{seed}/Thinker/open_loop").score for seed in range(3)]

    status, printed = cli("table", "runs", "idm", "runs/6-0")
    heading, _, slow, fast, idm = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in printed.splitlines()[:5]
    )
    assert status == 0
    assert heading == [
        "planner",
        "planner.speed_mps",
        "scenario_filter.limit_total_scenarios",
        "seeds",
        "open_loop",
        "nonreactive",
    ]
    assert slow[:5] == [
        "Thinker",
        "2.0",
        "2",
        "3",
        f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}",
    ]
    assert fast[:4] == ["Thinker", "6.0", "2", "1"] and "†" not in "".join(slow + fast)
    assert idm[4:] == ["", f"{100 * Run.open('idm').score:.2f} †"]
    assert "covers other scenarios (3)" in printed

    row = next(
        csv.DictReader(io.StringIO(cli("table", "runs", "format=csv", "metrics=score,ego_is_comfortable")[1]))
    )
    assert float(row["open_loop score std"]) == pytest.approx(statistics.stdev(scores))
    assert "nonreactive ego_is_comfortable" in row and "open_loop ego_is_comfortable" not in row
    status, printed = cli("table", "runs", "metrics=ego_is_comfy")
    assert status == 2 and "ego_is_comfortable?" in printed


@pytest.mark.slow
def test_edited_code_is_not_averaged_as_a_seed(cli, town_root):
    for seed in (0, 1):
        Path(f"mine{seed}.py").write_text(
            Path(thinking.__file__).read_text().replace("arange(9)", f"arange({9 + seed})")
        )
        keys = (
            f"planner=mine{seed}.py:Thinker",
            f"planner.seed={seed}",
            "scenario_filter.limit_total_scenarios=1",
        )
        assert (
            cli("simulate", *keys, f"data.root={town_root}", f"output_dir=runs/{seed}", "workers=1")[0] == 0
        )
    assert [row["run"] for row in as_csv(Run.open("runs/0"), Run.open("runs/1"))] == ["0", "1"]


def test_runs_from_python_are_seeds_only_if_nothing_else_differs(tmp_path):
    def run(name, planner=Thinker, **keys):
        return simulate([episode()], {"mine": planner}, tmp_path / name, **keys)[0]

    first, second = run("a"), run("b", seed=1)
    assert [row["nonreactive seeds"] for row in as_csv(first, second)] == ["2"]
    for other in (
        run("c", partial(Thinker, speed_mps=5), seed=1),
        run("d", controller=LQR(q_heading=1), seed=1),
        run("e"),
    ):
        assert [row["run"] for row in as_csv(first, other)] == ["a", other.path.name]


def test_other_data_is_no_seed_and_a_repeat_leaves_the_other_seeds_together(tmp_path):
    def runs(name, seed, speed=8.0):
        return simulate(
            [episode(speed=speed)], "simple", tmp_path / name, seed=seed, modes=["open_loop", "reactive"]
        )

    rows = as_csv(*runs("a", 0), *runs("b", 1), *runs("again", 0), *runs("slower", 2, speed=4.0))
    assert [(row["run"], row["open_loop seeds"], row["reactive seeds"]) for row in rows] == [
        ("a", "2", "2"),
        ("again", "1", "1"),
        ("slower", "1", "1"),
    ]


@pytest.mark.slow
def test_a_run_keeps_its_keys_when_another_command_adds_to_its_folder(cli, town_root):
    few = (
        f"data.root={town_root}",
        "scenario_filter.limit_total_scenarios=1",
        "workers=1",
        "planner=idm,simple",
    )
    for mode, speed in (("nonreactive", 2), ("reactive", 14)):
        assert (
            cli("simulate", *few, f"mode={mode}", f"planner.idm.target_velocity={speed}", "output_dir=D")[0]
            == 0
        )
    rows = as_csv(*(run for run in Run.open_all("D") if run.planner == "idm"))
    assert [(row["planner.target_velocity"], row["reactive seeds"]) for row in rows] == [
        ("2.0", ""),
        ("14.0", "1"),
    ]


@pytest.mark.slow
def test_the_dataset_of_a_training_is_not_taken_for_the_one_that_was_driven(cli, town_cache, tmp_path):
    tiny = "model.width=8", "trainer.max_steps=1", "trainer.batch_size=2", "trainer.limit_val_batches=1"
    assert cli("train", f"cache.path={town_cache}", "data=nuplan", *tiny, "output_dir=t")[0] == 0
    roads = "data=waymo", f"data.root={write_drives(tmp_path / 'roads', 1, steps=40)}", "workers=1"
    planners = "planner=idm,ml", "planner.checkpoint=t/checkpoints/last.pt"
    assert cli("simulate", *roads, *planners, "output_dir=s")[0] == 0
    assert not any("data" in row for row in as_csv(*Run.open_all("s")))


@pytest.mark.slow
def test_a_training_that_was_cut_short_or_had_other_code_is_no_seed(cli, town_root, town_cache, monkeypatch):
    few = f"data.root={town_root}", "scenario_filter.limit_total_scenarios=1", "workers=1", "planner=ml"
    for seed, power in enumerate((1, 1, 1, 2)):
        monkeypatch.delitem(sys.modules, "edited_loss", raising=False)
        Path("edited_loss.py").write_text(
            f"def own(prediction, graph):\n    return prediction.logits[:, 0] ** {power}" + "\n" * seed
        )
        tiny = "model.width=8", "model.lane_blocks=1", "trainer.max_steps=1", "trainer.limit_val_batches=1"
        keys = (
            f"cache.path={town_cache}",
            "loss.own=edited_loss.py:own",
            f"seed={seed}",
            f"output_dir=t{seed}",
        )
        status, printed = cli("train", *tiny, *keys)
        assert status == 0, printed
        assert (
            cli("simulate", *few, f"planner.checkpoint=t{seed}/checkpoints/last.pt", f"output_dir=s{seed}")[0]
            == 0
        )
    Path("t2/summary.json").unlink()
    rows = as_csv(*(Run.open(f"s{seed}") for seed in range(4)))
    assert [(row["run"], row["nonreactive seeds"]) for row in rows] == [("s0", "2"), ("s2", "1"), ("s3", "1")]
    assert ["did not finish" in row["nonreactive remarks"] for row in rows] == [False, True, False]


def test_two_devkit_models_of_one_name_share_a_row_only_if_their_commands_agree(tmp_path):
    def result(folder, mode, *typed):
        (tmp_path / folder / "code/hydra").mkdir(parents=True)
        (tmp_path / folder / "code/hydra/overrides.yaml").write_text(str([f"+simulation={mode}", *typed]))
        rows = [{"scenario": "a", "log_name": "log", "score": 0.5}]
        return RunScores(planner="MLPlanner", mode=mode, path=tmp_path / folder, rows=rows)

    runs = [result("a", "open_loop", "model=urban"), result("b", "reactive", "model=gcpgp")]
    runs += [result("c", "reactive", "model=urban"), result("d", "open_loop"), result("e", "reactive")]
    assert [row[1:] for row in Table(runs).rows()[1:]] == [
        ["urban", "", "50.00", "50.00"],
        ["gcpgp", "", "", "50.00"],
        ["", "d", "50.00", ""],
        ["", "e", "", "50.00"],
    ]


@pytest.mark.slow
def test_failures_are_marked_on_their_own_run_and_long_notes_fit_the_page(altered, tmp_path):
    whole = altered(2, planner="whole")
    first = next(
        row for row in whole.scores.to_pylist() if row["scenario"] != altered(1).scores["scenario"][0].as_py()
    )
    flawed = altered(
        1, [(first["scenario"], first["log_name"], "turn", "no plan")], ["0"], planner="flawed " * 4
    )
    table = Table([RunScores.of(flawed), RunScores.of(whole)])
    assert [row[1].lstrip("0123456789.() ") for row in table.rows()[1:]] == ["‡", ""]
    assert "Scenarios: 2" in table.notes()[0] and "Failed scenarios count as 0 (1)" in table.notes()[1]
    assert "Overfull" not in compile_latex(table.text("latex"), tmp_path)


@pytest.mark.slow
def test_names_stay_text(altered, tmp_path):
    runs = [altered(planner=HOSTILE), altered(1, planner="*[first]"), altered(planner="-1")]
    assert [row["planner"] for row in as_csv(*runs)] == [f"'{HOSTILE}", "*[first]", "-1"]
    table = Table(list(map(RunScores.of, runs)))
    compile_latex(table.text("latex"), tmp_path)
    from markdown_it import MarkdownIt

    tokens = MarkdownIt().enable("table").parse(table.text("markdown"))
    cells = [
        [(part.type, part.content) for part in token.children] for token in tokens if token.type == "inline"
    ]
    assert cells[2] == [("text", HOSTILE.replace("\n", " "))]
