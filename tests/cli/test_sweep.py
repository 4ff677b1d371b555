import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from planner import InputError, Run
from planner.cli import COMMANDS
from planner.cli.overrides import parse_value
from planner.cli.sweep_arguments import Arguments
from planner.cli.sweep_job import Outcome
from planner.cli.sweep_search import Search
from tests import thinking
from tests.cli.test_whole_road import QUICK

OWN = """
from planner.planners.idm import IDMPlanner

class Own(IDMPlanner):
    def __init__(self, fails_at: int):
        super().__init__()
        self.fails_at = fails_at

    def plan(self, observation):
        assert observation.step != self.fails_at
        return super().plan(observation)
"""


@pytest.fixture
def few(town_root):
    return f"data.root={town_root}", "scenario_filter.limit_total_scenarios=1", "workers=1"


def values_of(word):
    arguments = Arguments.of([word], takes_paths=False)
    return [parse_value([*arguments.fixed, *job][0].partition("=")[2]) for job in arguments.combinations()]


@pytest.mark.parametrize(
    ("word", "values"),
    [
        ("a=1e-3,1e00123456789012,007", ["1e-3", "1e00123456789012", "007"]),
        ("a=runs/epoch=9.pt,it's (é) here", ["runs/epoch=9.pt", "it's (é) here"]),
        ("a=[x,y],[z]", [["x", "y"], ["z"]]),
        ("a=[x,y]", [["x", "y"]]),
        ("a='x,y',z\\,w", ["x,y", "z,w"]),
        ("a=${oc.env:A,b}", ["${oc.env:A,b}"]),
        ("a=range(0,3)", ["0", "1", "2"]),
        ("a=range(0.25,1,0.25)", ["0.25", "0.5", "0.75"]),
        ("a=choice(1.10,[y,z],null)", ["1.10", ["y", "z"], "null"]),
    ],
)
def test_values_are_taken_as_typed(word, values):
    assert values_of(word) == values


def test_jobs_are_numbered_with_the_last_key_varying_fastest():
    jobs = Arguments.of(["a=1,2", "b=0", "c=x,y"], takes_paths=False).combinations()
    assert list(map(" ".join, jobs)) == ["a=1 c=x", "a=1 c=y", "a=2 c=x", "a=2 c=y"]


def test_glob_lists_files_in_natural_order(tmp_path):
    for name in ("10", "2"):
        (tmp_path / name).touch()
    assert values_of(f"a=glob({tmp_path}/*)") == [f"{tmp_path}/2", f"{tmp_path}/10"]


@pytest.mark.parametrize(
    "word",
    [
        "a=1,,2",
        "a=glob(/absent/*)",
        "a=range(x)",
        "a=range(0)",
        "a=interval(0,1)",
        "a=shuffle(1,2)",
        "hydra.sweep.dir=a",
        "output_dir=a,b",
    ],
)
def test_a_wrong_sweep_is_named(word):
    with pytest.raises(InputError, match=word.partition("=")[0]):
        values_of(word)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["-m", "seed=0,x"], "seed"),
        (["-m", "sed=0,1"], "seed?"),
        (["-m", "seed=0,1", "hydra/launcher=absent"], "hydra/launcher"),
        (["-m", "seed=0,1", "hydra/sweeper=absent"], "hydra/sweeper"),
        (["-m", "+hydra.sweeper.params.seed=0"], "hydra.sweeper.params.seed"),
        (["hydra/launcher=joblib"], "Add -m"),
        (["-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trial=1"], "hydra.sweeper.n_trials?"),
        (["-m", "hydra/sweeper=optuna", "hydra.sweeper.n_jobs=0"], "hydra.sweeper.n_jobs"),
        (["-m", "hydra/sweeper=optuna", "hydra.sweeper.storage=study.db"], "hydra.sweeper.storage"),
    ],
)
def test_a_wrong_option_is_refused_before_any_job(cli, few, words, named):
    status, printed = cli("simulate", "planner=idm", *few, *words, "output_dir=sweep")
    assert status == 2 and named in printed
    assert not Path("sweep").exists()


@pytest.mark.slow
def test_no_command_imports_torch_to_refuse_an_option():
    code = f"""
import sys
from planner.cli import main
assert [main([command, "absent=1"]) for command in {list(COMMANDS)}] == [2] * {len(COMMANDS)}
assert main(["train", "-m", "recipe=demo", "trainer.optimizer.lr=1e-3,-1"]) == 2
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_failed_job_stops_no_other_and_a_repeated_sweep_continues(cli, few):
    sweep = "simulate", "-m", *few, "output_dir=a\\, b's"
    status, printed = cli(*sweep, "planner=absent,idm")
    assert status == 1 and "0  planner.name=absent: failed with status 2" in printed
    folder = Path("a, b's")
    (done,) = folder.glob("1/rollouts/*")
    written = done.stat().st_mtime_ns
    status, printed = cli(*sweep, "planner=simple,idm")
    assert status == 0 and f"1  planner.name=idm: done, score {Run.open(folder / '1').score:.4f}" in printed
    assert done.stat().st_mtime_ns == written
    assert cli(*sweep, "planner=idm,simple")[0] == 1
    assert [Run.open(folder / job).planner for job in "01"] == ["simple", "idm"]


@pytest.mark.slow
def test_a_job_that_dies_does_not_report_an_earlier_score(cli, few):
    Path("sweep/0").mkdir(parents=True)
    Path("sweep/0/summary.json").write_text(
        '{"planner": "", "mode": "", "scored": 1, "score_failures_as_zero": 1}'
    )
    Path("dies.py").write_text("import os\nos._exit(1)")
    status, printed = cli("simulate", "-m", "planner=dies.py:Planner", *few, "output_dir=sweep")
    assert status == 1 and printed.rstrip().endswith("failed with status 1")


@pytest.mark.slow
def test_submitits_local_launcher_runs_the_jobs(cli, few):
    status, printed = cli(
        "simulate",
        "-m",
        "planner=simple",
        *few,
        "mode=open_loop,reactive",
        "hydra/launcher=submitit_local",
        "output_dir=sweep",
    )
    assert status == 0, printed
    assert [Run.open(f"sweep/{job}").mode for job in "01"] == ["open_loop", "reactive"]
    assert any(Path("sweep/.submitit").iterdir())
    launcher = yaml.safe_load(Path("sweep/multirun.yaml").read_text())["hydra"]["launcher"]
    assert launcher["timeout_min"] > 7 * 24 * 60


@pytest.mark.slow
def test_optuna_maximises_the_score_past_a_job_that_fails(cli, few):
    search = "hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "hydra.sweeper.sampler.seed=1"
    status, printed = cli(
        "simulate", "-m", "planner=simple,absent,log_future", *few, *search, "output_dir=sweep"
    )
    assert status == 1, printed
    best = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())
    scores = [json.loads(path.read_text())["score"] for path in Path("sweep").glob("*/summary.json")]
    assert len(set(scores)) == 2 and "failed with" in printed and best["best_value"] == max(scores)


def searched(*words):
    """The values of a search's jobs, which are not run."""
    asked = []

    def launch(trials):
        asked.extend(value for values in trials.values() for value in values)
        return [Outcome(number, values, 0, ("score", number)) for number, values in trials.items()]

    Search("simulate", None, Arguments.of(words, takes_paths=False), Path("absent")).run(launch)
    return asked


def test_a_search_draws_what_its_sweep_allows_and_the_same_each_time():
    assert set(searched("a=range(0,6,2)")) == {"a=0", "a=2", "a=4"}
    assert sorted(searched("a=007,[x,y],1e-3", "hydra/sweeper/sampler=grid")) == [
        "a=007",
        "a=1e-3",
        "a=[x,y]",
    ]
    rates = "a=tag(log,interval(1e-8,1))", "hydra/sweeper/sampler=random"
    assert searched(*rates) == searched(*rates) != searched(*rates, "hydra.sweeper.sampler.seed=1")
    assert 1e-8 <= sorted(float(one[2:]) for one in searched(*rates))[5] < 1e-2


def best_of(folder):
    return yaml.safe_load(Path(folder, "optimization_results.yaml").read_text())


@pytest.mark.slow
def test_a_search_keeps_its_result_when_a_repeat_does_worse(cli, few):
    Path("own.py").write_text(OWN)
    search = "simulate", "-m", *few, "planner=own.py:Own", "hydra/sweeper=optuna"
    search += "planner.fails_at=0,-1", "hydra.sweeper.n_trials=2", "output_dir=sweep"
    search += ("scenario_filter.scenario_types=[following_lane_with_lead]",)  # which IDM can drive
    grid = "hydra/sweeper/sampler=grid"
    assert cli(*search, grid)[1].count(", score ") == 2
    first = best_of("sweep")
    assert first["best_params"] == {"++planner.fails_at": -1} and first["best_value"] > 0
    assert "failed with status 2" in cli(*search, grid)[1]  # one's own planner needs resume=true
    assert best_of("sweep") == first


@pytest.mark.slow
def test_a_stored_study_is_continued(cli, few):
    optuna = pytest.importorskip("optuna")
    search = "simulate", "-m", *few, "planner=idm", "planner.target_velocity=interval(2.0,9.0)"
    search += "hydra/sweeper=optuna", "hydra.sweeper.storage=sqlite:///study.db"
    for trials in (1, 2):
        status, printed = cli(*search, f"hydra.sweeper.n_trials={trials}", "output_dir=sweep")
        assert status == 0 and printed.count(": done") == trials, printed
    trials = optuna.load_study(study_name=None, storage="sqlite:///study.db").trials
    assert [trial.value for trial in trials] == [Run.open(f"sweep/{job}").score for job in "01"]
    assert trials[0].params != trials[1].params
    assert best_of("sweep")["best_value"] == max(trial.value for trial in trials)


@pytest.mark.slow
def test_a_training_counts_in_a_search_though_a_log_is_unreadable(cli, town_root):
    shutil.copytree(town_root, "town")
    Path("town/logs/broken.db").write_bytes(b"not a database")
    keys = "data.root=town", "scenario_filter.limit_total_scenarios=40", "workers=1", *QUICK, "seed=0,1"
    status, printed = cli(
        "train", "-m", *keys, "hydra/sweeper=optuna", "hydra.sweeper.n_trials=1", "output_dir=sweep"
    )
    assert status == 1 and "error" not in printed
    assert (
        best_of("sweep")["best_value"]
        in json.loads(Path("sweep/0/summary.json").read_text())["metrics"].values()
    )


@pytest.mark.slow
@pytest.mark.long
def test_a_repeated_search_of_an_interval_asks_for_the_same_jobs(cli, few):
    keys = (
        f"planner={thinking.__file__}:Thinker",
        "planner.speed_mps=interval(1,9)",
        "resume=true",
        "output_dir=sweep",
    )
    for trials in (2, 3):
        status, printed = cli(
            "simulate", "-m", *keys, *few, "hydra/sweeper=optuna", f"hydra.sweeper.n_trials={trials}"
        )
        assert status == 0 and printed.count(": done") == trials, printed
