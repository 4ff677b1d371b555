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
from planner.report.variants import telling_keys
from tests import thinking
from tests.datasets.made_up_waymo import write_drives
from tests.simulation.worlds import episode
from tests.thinking import Thinker

HOSTILE = '=1+1 \\input{x} $a_b$ 50% #1 & [x]|*y* <b> ~^`"-- é\nz'


def compile_latex(table, folder, options=""):
    if not shutil.which("pdflatex"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pdflatex is not installed")
    (folder / "paper.tex").write_text(
        f"\\documentclass[{options}]{{article}}\\begin{{document}}\n{table}\\end{{document}}\n"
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


def cells_of(markdown):
    heading, _, *body = (line.split("|")[1:-1] for line in markdown.splitlines() if line.startswith("|"))
    return [[cell.strip() for cell in line] for line in (heading, *body)]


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
    heading, slow, fast, idm = cells_of(printed.replace("**", ""))
    assert status == 0
    assert heading == ["planner", "speed_mps", "open_loop", "nonreactive"]
    assert slow[:3] == ["Thinker", "2.0", f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}"]
    assert fast[:2] == ["Thinker", "6.0"] and "†" not in "".join(slow + fast)
    assert idm[2:] == ["", f"{100 * Run.open('idm').score:.2f} †"]
    assert "over 3 seeds" in printed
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
    assert [row[1:] for row in cells_of(Table(runs).text("markdown").replace("**", ""))[1:]] == [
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
    (lines,), notes = table.layout().blocks, table.layout().notes
    assert [line.figures[0].marks for line in lines] == ["‡", ""]
    assert "Scenarios: 2" in notes[0] and "Failed scenarios count as 0 (1)" in notes[1]
    assert "Overfull" not in compile_latex(table.text("latex"), tmp_path)


@pytest.mark.slow
def test_names_stay_text(altered, tmp_path):
    runs = [altered(planner=HOSTILE), altered(1, planner="*[first]"), altered(planner="-1")]
    assert [row["planner"] for row in as_csv(*runs)] == [f"'{HOSTILE}", "*[first]", "-1"]
    table = Table(list(map(RunScores.of, runs)))
    compile_latex(table.text("latex"), tmp_path)
    compile_latex(Table(list(map(RunScores.of, runs)), names=[HOSTILE] * 3).text("latex"), tmp_path)
    from markdown_it import MarkdownIt

    tokens = MarkdownIt().enable("table").parse(table.text("markdown"))
    cells = [
        [(part.type, part.content) for part in token.children] for token in tokens if token.type == "inline"
    ]
    assert cells[2] == [("text", HOSTILE.replace("\n", " "))]


def made_up(folder, name, scores, **fields):
    rows = [
        {"scenario": str(n), "log_name": f"log{n}", "scenario_type": "ab"[n % 2], "score": score}
        for n, score in enumerate(scores)
    ]
    return RunScores(planner=name, mode="reactive", path=folder / name, rows=rows, **fields)


@pytest.mark.slow
def test_six_planners_in_two_modes_fit_one_column_of_a_paper(cli, town_root, checkpoint, tmp_path):
    planners = "planner=log_future,simple,idm,pdm_closed,ml,hybrid", f"planner.checkpoint={checkpoint}"
    few = f"data.root={town_root}", "scenario_filter.limit_total_scenarios=1", "workers=1", "draw=false"
    assert cli("simulate", *planners, *few, "mode=nonreactive,reactive", "output_dir=six")[0] == 0
    status, latex = cli("table", "six", "format=latex")
    assert status == 0 and "planner & nonreactive & reactive" in latex and latex.count(r"\\") == 7
    assert "Overfull" not in compile_latex(latex, tmp_path, "twocolumn")
    wide = cli("table", "six", "format=latex", "metrics=score,ego_is_comfortable,drivable_area_compliance")[1]
    assert "Overfull" in compile_latex(wide, tmp_path, "twocolumn")

    names = cells_of(cli("table", "six", "names=A,B,C,D,E,F", "keys=accel_max")[1])
    assert [row[:2] for row in names[:3]] == [["planner", "accel_max"], ["A", ""], ["B", "1.0"]]
    for key, cause in (("names=A,B", "hybrid; idm; log_future"), ("keys=lr", "differ: planner.accel_max")):
        status, printed = cli("table", "six", key)
        assert status == 2 and cause in printed


def test_a_key_is_dropped_only_if_others_tell_the_rows_apart():
    grid = [{"lr": a, "model.width": b, "cache.path": a + b} for a in "12" for b in "12"]
    assert telling_keys(grid) == ["lr", "model.width"]
    search = [{"lr": a, "weight_decay": a} for a in "123"]
    assert telling_keys(search) == ["lr", "weight_decay"]
    recipes = [dict.fromkeys(["model", *(f"model.key{n}" for n in range(9))], a) for a in "12"]
    assert len(telling_keys(recipes)) == 3 and "model" in telling_keys(recipes)


@pytest.mark.slow
def test_another_controller_is_shown_whichever_planner_had_it(cli, town_root):
    few = f"data.root={town_root}", "scenario_filter.limit_total_scenarios=1", "workers=1"
    for planner, weight in (("idm", 10), ("simple", 5)):
        assert (
            cli("simulate", *few, f"planner={planner}", f"lqr.q_heading={weight}", f"output_dir={planner}")[0]
            == 0
        )
    assert [row[1] for row in cells_of(cli("table", "idm", "simple")[1])] == ["q_heading", "10.0", "5.0"]


def test_the_best_is_bold_unless_it_had_an_advantage(tmp_path):
    runs = [
        made_up(tmp_path, "oracle", [1.0, 1.0], knew_the_answers=True),
        made_up(tmp_path, "easier", [0.9]),
        made_up(tmp_path, "good", [0.8, 0.6]),
        made_up(tmp_path, "equal", [0.6, 0.80001]),
        made_up(tmp_path, "poor", [0.1, 0.7]),
    ]
    figures = [row[1] for row in cells_of(Table(runs).text("markdown"))[1:]]
    assert figures == ["100.00", "90.00 †", "**70.00**", "**70.00**", "40.00"]
    assert Table(runs).text("latex").count(r"\textbf{70.00}") == 2


def test_intervals_and_types_are_the_runs_own(tmp_path):
    runs = [
        made_up(tmp_path, name, [(n * step) % 7 / 7 for n in range(24)]) for step, name in enumerate("xy", 1)
    ]
    whole = cells_of(Table(runs, intervals=True).text("markdown"))
    assert whole[1][1].endswith(f" [{100 * runs[0].score.low:.2f}, {100 * runs[0].score.high:.2f}]")
    table = Table(runs, intervals=True, by="scenario_type")
    assert [row[:2] for row in cells_of(table.text("markdown"))[1:]] == [
        ["a (12)", "x"],
        ["", "y"],
        ["b (12)", "x"],
        ["", "y"],
    ]
    for row, run in zip(csv.DictReader(io.StringIO(table.text("csv"))), runs * 2, strict=True):
        shown = [float(row[f"reactive score{end}"]) / 100 for end in ("", " low", " high")]
        assert shown == pytest.approx(run.by_type[row["scenario type"]][:3])
    assert "Overfull" not in compile_latex(table.text("latex"), tmp_path, "twocolumn")


@pytest.mark.slow
def test_each_dataset_gets_its_columns_and_a_planner_one_row(cli, town_root, tmp_path):
    roads = "data=waymo", f"data.root={write_drives(tmp_path / 'roads', 1, steps=40)}"
    town = f"data.root={town_root}", "scenario_filter.limit_total_scenarios=1"
    for folder, keys in (("a", town), ("b", roads), ("c", (*roads, "planner.idm.target_velocity=2"))):
        assert cli("simulate", *keys, "planner=idm", "workers=1", f"output_dir={folder}")[0] == 0
    a, b, c = (f"{100 * Run.open(folder).score:.2f}" for folder in "abc")
    assert cells_of(cli("table", *"abc", "by=dataset")[1].replace("**", "")) == [
        ["planner", "target_velocity", "nuplan nonreactive", "waymo nonreactive"],
        ["idm", "10.0", a, b],
        ["idm", "2.0", "", c],
    ]
