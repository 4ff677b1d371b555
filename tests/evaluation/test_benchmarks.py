"""nuPlan's benchmarks by name: with made-up files, and last with the real ones."""

import os
import shutil
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path

import pytest
import yaml

from planner import InputError, NuPlan, Run, ScenarioFilter, load_episodes, rescore, simulate
from planner.cli.devkit_scripts import run_simulation
from planner.datasets.layout import OFFICIAL
from planner.datasets.selection.select import Needs, select
from planner.datasets.selection.splits import OFFICIAL_SPLIT, official_sides, with_groups
from planner.evaluation.benchmarks import BENCHMARKS, choose_benchmark
from planner.planners.simple import SimplePlanner
from tests.mirror import log_name, write_log

TRAIN, VAL, OTHER_VAL, UNUSED_VAL, TEST, OTHER_TEST = NAMES = [log_name(number) for number in range(6)]
TYPES = "changing_lane", "stopping_with_lead"


def token(log, kind=0):
    return f"1e{NAMES.index(log):012d}{kind:02d}"


LISTED = [token(VAL), token(OTHER_VAL, 1)]


@pytest.fixture(scope="module")
def logs(town, tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    for number, name in enumerate(NAMES):
        tagged = [(token(name, index), kind) for index, kind in enumerate(TYPES)]
        write_log(town.logs[0].path, folder / f"{name}.db", number, tagged)
    return folder


@pytest.fixture
def root(logs, town_root, tmp_path, mirror, monkeypatch):
    mirror.make_up_split(train=[TRAIN], val=[VAL, OTHER_VAL, UNUSED_VAL], test=[TEST, OTHER_TEST])
    files = {
        "val14": {"scenario_tokens": LISTED, "log_names": "${splitter.log_splits.val}"},
        "test14-random": {"num_scenarios_per_type": 1},
    }
    for name, keys in files.items():
        file = mirror.made_up(BENCHMARKS[name].file, keys | {"scenario_types": list(TYPES)})
        monkeypatch.setitem(BENCHMARKS, name, replace(BENCHMARKS[name], file=file))
    shutil.copytree(logs, tmp_path / "dataset/nuplan-v1.1/trainval")
    (tmp_path / "dataset/maps").symlink_to(town_root / "maps")
    return tmp_path / "dataset/nuplan-v1.1/trainval"


def chosen(dataset, name, wanted=None):
    choose = partial(select, dataset, needs=Needs.simulation(), hashed=False)
    selection, is_whole = choose_benchmark(name).selection(dataset, wanted, choose, set())
    return sorted(scenario.token for scenario in selection), is_whole, selection.missing_logs


def one_line(printed):
    return " ".join(printed.split())


def test_a_table_names_each_benchmark_and_marks_a_part_of_one(cli, root):
    common = f"data.root={root}", "planner=simple", "workers=1"
    for folder, keys in (
        ("whole", ["benchmark=val14"]),
        ("part", ["benchmark=val14", "scenario_filter.limit_total_scenarios=1"]),
        ("plain", ["scenario_filter.limit_total_scenarios=1"]),
    ):
        assert cli("simulate", *common, *keys, f"output_dir={folder}")[0] == 0
    whole, part = (cli("table", folder)[1] for folder in ("whole", "part"))
    assert "Scenarios: 2 of val14 in nonreactive" in whole and "‡" not in whole
    assert "‡ simple, nonreactive: Not the whole of the benchmark val14" in part
    split = one_line(cli("table", "whole", "plain", "by=dataset")[1])
    assert split.startswith("| planner | val14 nonreactive | nuplan nonreactive |")


def test_a_whole_benchmark_is_named_and_credited_beside_the_published_scores(cli, root):
    (root / f"{UNUSED_VAL}.db").unlink()
    keys = "planner=log_future,simple", "mode=nonreactive,reactive", "workers=1", "output_dir=runs"
    status, printed = cli("simulate", f"data.root={root}", "benchmark=val14_split", *keys)
    assert status == 0, printed
    assert one_line(printed).count("This is the whole of the benchmark val14, by Dauner et al. (2023).") == 4
    assert printed.count("Published score") == 2
    for mode, published in (("nonreactive", 0.9353), ("reactive", 0.8032)):
        run = Run.open(f"runs/log_future/{mode}")
        assert f"Published score {published:.4f}, ours {run.score:.4f}." in one_line(printed)
        assert run.scores["scenario"].to_pylist() == LISTED and not run.summary["partial"]
    assert run.record.settings["benchmark"] == "val14"
    assert run.summary["benchmark"].items() >= {"name": "val14", "whole": True}.items()
    assert rescore(run.path).summary["benchmark"] == run.summary["benchmark"]


def test_a_partial_benchmark_says_which_logs_to_download(cli, root):
    (root / f"{OTHER_VAL}.db").unlink()
    line = "simulate", f"data.root={root}", "benchmark=val14", "planner=simple", "workers=1"
    printed = one_line(cli(*line, "output_dir=run")[1])
    assert "not the whole of the benchmark val14" in printed
    assert "Download the 1 of nuPlan's val logs" in printed and OTHER_VAL in printed
    summary = Run.open("run").summary
    assert summary["partial"] and not summary["benchmark"]["whole"]
    assert (summary["missing_logs"], summary["missing_tokens"]) == ([OTHER_VAL], LISTED[1:])
    for name, lacking in ((VAL, 2), (UNUSED_VAL, 3)):
        (root / f"{name}.db").unlink()
        status, printed = cli(*line)
        assert status == 2 and f"val logs into data.root; it lacks {lacking} of them" in printed


def test_a_benchmark_without_tokens_is_whole_only_with_all_its_logs(root):
    first = [token(TEST), token(TEST, 1)]
    assert chosen(NuPlan(root), "test14-random") == (first, True, ())
    assert chosen(NuPlan(root, trim_scenes=0), "test14_random") == (first, False, ())
    (root / f"{OTHER_TEST}.db").write_text("damaged")
    assert chosen(NuPlan(root), "test14-random") == (first, False, ())
    (root / f"{OTHER_TEST}.db").unlink()
    assert chosen(NuPlan(root), "test14-random") == (first, False, (OTHER_TEST,))


def test_a_filter_takes_a_part_and_adds_nothing(root):
    part = partial(chosen, NuPlan(root), "val14")
    assert part(ScenarioFilter(limit_total_scenarios=1)) == (LISTED[:1], False, ())
    assert part(ScenarioFilter(scenario_types=TYPES[1:])) == (LISTED[1:], False, ())
    assert part(ScenarioFilter(log_names=[TRAIN, VAL])) == (LISTED[:1], False, ())
    assert part(ScenarioFilter(limit_total_scenarios=100)) == (LISTED, True, ())
    with pytest.raises(InputError, match=f"{token(VAL, 1)} is no scenario of val14"):
        part(ScenarioFilter(scenario_tokens=[token(VAL, 1)]))


def trained_on(logs):
    return type("Learnt", (SimplePlanner,), {"training_logs": logs})


@pytest.mark.parametrize("split", [None, "all"])
def test_a_planner_that_learnt_from_its_logs_is_refused(root, tmp_path, split):
    run = partial(simulate, output_dir=tmp_path / "run", benchmark="val14", split=split)
    shutil.copy(root / f"{VAL}.db", tmp_path / "copy.db")
    marks = select(NuPlan(tmp_path / "copy.db", maps="none")).marks
    (root / f"{UNUSED_VAL}.db").unlink()
    for learnt in ({VAL}, {UNUSED_VAL}, with_groups(["copy"], {}, marks)):
        with pytest.raises(InputError, match="benchmark=val14: the model was trained on 1 of its logs"):
            run(NuPlan(root), trained_on(learnt))
    with pytest.raises(InputError, match="trained on 1 of its logs"):
        run(NuPlan(root), "simple", modes="reactive", traffic=trained_on({VAL}))
    (scored,) = run(NuPlan(root), {"idm": trained_on({TRAIN})})
    assert scored.summary["benchmark"]["whole"] and scored.summary["benchmark"]["published_score"] is None


def test_mistakes_are_named(cli, root, mirror, tmp_path):
    def refusal(*keys):
        status, printed = cli("simulate", f"data.root={root}", "planner=simple", *keys)
        assert status == 2
        return printed

    assert "Did you mean val14?" in refusal("benchmark=val41")
    assert "data.split=train" in refusal("benchmark=val14", "data.split=train")
    episodes = load_episodes(NuPlan(root), ScenarioFilter(scenario_tokens=LISTED))
    with pytest.raises(InputError, match="needs nuPlan's logs"):
        simulate(episodes, "simple", tmp_path / "run", benchmark="val14")
    mirror.stop()
    printed = refusal("benchmark=val14")
    assert all(f"as {tmp_path}/home/downloads/{name}.yaml" in printed for name in ("val14", "nuplan"))
    assert not any(path.is_file() for path in Path("runs").rglob("*"))


def test_the_devkits_script_knows_the_names(root, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("NUPLAN_DATA_ROOT", str(tmp_path / "dataset"))
    monkeypatch.setenv("NUPLAN_EXP_ROOT", str(tmp_path / "exp"))
    line = ["+simulation=closed_loop_nonreactive_agents", "scenario_builder=nuplan", "worker=sequential"]
    names = {"val14_split": "val14", "reduced_val14_split": "val14-reduced", "test14-hard": "test14-hard"}
    for theirs, ours in names.items():
        assert run_simulation([*line, f"scenario_filter={theirs}", "--dry-run"]) == 0
        assert f" benchmark={ours} " in capsys.readouterr().out
    assert run_simulation([*line, "scenario_filter=val14_split", f"output_dir={tmp_path}/whole"]) == 0
    assert Run.open(tmp_path / "whole").summary["benchmark"]["whole"]
    changed = "scenario_filter=val14_split", f"scenario_filter.scenario_tokens=[{token(VAL, 1)}]"
    assert run_simulation([*line, *changed, f"output_dir={tmp_path}/changed"]) == 0
    run = Run.open(tmp_path / "changed")
    assert run.scores["scenario"].to_pylist() == [token(VAL, 1)] and run.summary["benchmark"] is None


@pytest.fixture
def real(mirror):
    """Serves the real files, and gives a benchmark's keys as a plain YAML reader sees them."""
    folder = Path(os.environ["PLANNER_BENCHMARK_FILES"])
    for file in (OFFICIAL_SPLIT, *(one.file for one in BENCHMARKS.values())):
        mirror.serve(file, (folder / Path(file.path).name).read_bytes())
    return lambda name: yaml.load(BENCHMARKS[name].file.fetch().read_text(), yaml.BaseLoader)


def logs_of_side(side):
    return sorted(name for name, one in official_sides().items() if one == side)


@pytest.mark.benchmarks
@pytest.mark.long
def test_the_real_split_has_every_log_and_all_are_known_by_their_names(real, tmp_path):
    assert [len(logs_of_side(side)) for side in ("train", "val", "test")] == [13_180, 1_381, 1_349]
    (tmp_path / "trainval").mkdir()
    for name in official_sides():
        (tmp_path / f"trainval/{name}.db").touch()
    assert NuPlan(tmp_path / "trainval", maps="none").layout == dict.fromkeys(official_sides(), OFFICIAL)


@pytest.mark.benchmarks
@pytest.mark.long
@pytest.mark.parametrize(("name", "count"), [("val14", 1118), ("val14-reduced", 318), ("test14-hard", 272)])
def test_a_real_list_selects_exactly_its_tokens(real, town, tmp_path, name, count):
    tokens, types = real(name)["scenario_tokens"], real(name)["scenario_types"]
    template, names = (
        write_log(town.logs[0].path, tmp_path / "empty.db", 0),
        logs_of_side(BENCHMARKS[name].side),
    )
    for number, start in enumerate(range(0, count, len(types))):
        unlisted = [f"{start + index:016x}" for index in range(len(types))]
        tagged = zip([*tokens[start : start + len(types)], *unlisted], cycle(types))
        write_log(template, tmp_path / f"mini/{names[number]}.db", number, tagged)
    assert len(set(tokens)) == count
    assert chosen(NuPlan(tmp_path / "mini", maps="none"), name) == (sorted(tokens), True, ())


@pytest.mark.benchmarks
@pytest.mark.long
def test_the_real_test14_random_takes_twenty_of_each_type_from_the_test_logs(real, town, tmp_path):
    types, template = (
        real("test14-random")["scenario_types"],
        write_log(town.logs[0].path, tmp_path / "a.db", 0),
    )
    names = logs_of_side("test")[:40] + logs_of_side("val")[:5]
    tokens = [[f"{number:08x}{index:08x}" for index in range(1, 15)] for number in range(len(names))]
    for number, name in enumerate(names):
        write_log(template, tmp_path / f"mini/{name}.db", number, zip(tokens[number], types, strict=True))
    every_other_log = [one for row in tokens[:40:2] for one in row]
    absent = tuple(logs_of_side("test")[40:])
    assert chosen(NuPlan(tmp_path / "mini", maps="none"), "test14-random") == (every_other_log, False, absent)
