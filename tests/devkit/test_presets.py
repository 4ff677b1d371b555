"""Planners built from Hydra presets, and a project's config folder. None of this needs nuplan-devkit."""

import json
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

from planner import Run
from planner.cli.devkit_scripts import run_simulation
from planner.cli.overrides import parse
from planner.cli.planners import chosen_planners
from planner.cli.simulate import Options
from planner.devkit.scripts.arguments import read_table
from planner.support.errors import InputError

CODE = """
import numpy as np
from planner import Plan, to_world

class Engine:
    def __init__(self, speed, gears=(), label=None):
        self.speed, self.gears, self.label = speed, gears, label

class Cruise:
    def __init__(self, engine, weights, table=None):
        self.engine, self.weights, self.table = engine, weights, table

    def plan(self, observation):
        ahead = np.outer(np.arange(17) * 0.5 * self.engine.speed, [1, 0, 0])
        return Plan.from_poses(to_world(ahead, observation.ego[:3]), observation.time_us, 0.5)
"""
PRESET = """
cruise:
  _target_: preset_project.code.Cruise
  _convert_: all
  weights: ???
  table: {a: 1}
  engine:
    _target_: preset_project.code.Engine
    _convert_: all
    speed: 3
    label: '007'
"""
MAIN = """
hydra:
  searchpath: [pkg://nuplan.planning.script.config.common, config/absent]
defaults:
  - default_experiment
  - default_common
  - simulation_metric:
      - default_metrics
  - main_callback: [time_callback]
  - splitter: nuplan
  - observation: null
  - planner: null
  - override hydra/job_logging: none
experiment_name: mine
seed: 5
top_speed: 4
simulation_history_buffer_duration: 2.0
"""
RED_LIGHT = "ca3acaeefbed061c"
LINE = "+simulation=closed_loop_nonreactive_agents planner=cruise planner.cruise.weights=epoch=1.ckpt"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    write("preset_project/code.py", CODE)
    write("config/planner/cruise.yaml", PRESET)
    write("config/default_simulation.yaml", MAIN)
    yield
    for name in ("preset_project", "preset_project.code"):
        sys.modules.pop(name, None)


def built(*keys):
    options = parse(Options, keys)
    (chosen,) = chosen_planners(options.planner, ()).values()
    return chosen.factory()


@pytest.fixture
def translated(project, devkit_home, capsys):
    def translate(line):
        status = run_simulation([*shlex.split(line), "--dry-run"])
        printed, messages = capsys.readouterr()
        return shlex.split(printed)[2:] if status == 0 else messages

    return translate


def test_keys_get_the_types_that_hydra_would_give(project):
    keys = "weights=a,b=1.ckpt cruise.engine.speed=1e1 engine.gears=[[1,2],[x]] engine.label=008 table.a=null"
    planner = built("planner=config/planner/cruise.yaml", *(f"planner.{key}" for key in keys.split()))
    assert (planner.weights, planner.table) == ("a,b=1.ckpt", {"a": None})
    assert vars(planner.engine) == {"speed": 10.0, "gears": [[1, 2], ["x"]], "label": "008"}


def test_each_scenario_gets_parts_of_its_own(project):
    (chosen,) = chosen_planners({"name": "config/planner/cruise.yaml", "weights": "w"}, ()).values()
    assert chosen.factory().engine is not chosen.factory().engine


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_preset_may_build_on_another_and_be_saved_by_any_editor(project, encoding):
    text = "defaults:\xa0[cruise, _self_]\r\ncruise: {weights: '${.engine.speed}', engine: {speed: 9}}\r\n"
    Path("config/planner/fast.yaml").write_text(text, encoding)
    planner = built("planner=config/planner/fast.yaml")
    assert (planner.weights, planner.engine.speed, planner.engine.label) == (9, 9, "007")


@pytest.mark.parametrize(
    ("change", "keys", "cause"),
    [
        (("", ""), [], "planner.cruise.weights: give it a value"),
        (("", ""), ["planner.weights=w", "planner.table.b=1"], "planner.cruise.table.b: no such key"),
        (("???", "${model}"), [], "cruise.yaml: .*'model'"),
        (("preset_project.code.Engine", "absent.Engine"), ["planner.weights=w"], "needs the module absent"),
        (("code.Engine", "code.Motor"), ["planner.weights=w"], "code.Motor"),
        (("  _target_: preset_project.code.Cruise", ""), [], "not a planner's preset"),
    ],
)
def test_a_faulty_preset_is_refused_with_the_cause(project, change, keys, cause):
    write("config/planner/cruise.yaml", PRESET.replace(*change))
    with pytest.raises(InputError, match=cause):
        built("planner=config/planner/cruise.yaml", *keys)


def test_a_module_that_the_planners_file_lacks_is_named(project):
    write("preset_project/code.py", "import absent_natten")
    with pytest.raises(InputError, match="needs the module absent_natten"):
        built("planner=config/planner/cruise.yaml", "planner.weights=w")


def test_the_script_reads_the_projects_folder(translated):
    keys = translated(
        f"{LINE} 'planner.cruise.engine.speed=${{top_speed}}' 'planner.cruise.table.a=${{seed}}'"
    )
    options, planner = parse(Options, keys), built(*keys)
    assert (options.seed, options.output_dir.parts[-3]) == (5, "mine")
    assert (planner.engine.speed, planner.weights, planner.table) == (4, "epoch=1.ckpt", {"a": 5})
    assert parse(Options, translated(f"{LINE} seed=6")).seed == 6


def test_the_folder_may_be_named(translated):
    Path("config").rename("elsewhere")
    assert "planner=cruise: neither one of" in translated(LINE)
    assert built(*translated(f"--config-path elsewhere {LINE}")).engine.speed == 3
    assert "other.yaml: there is no such file" in translated(f"--config-path=elsewhere -cn other {LINE}")


def test_a_model_preset_arrives_as_it_was_written(translated):
    gears = {0: "1.10", "a.b": ["true", "c,d"], "none": {}}
    write("config/planner/cruise.yaml", PRESET.partition("  engine:")[0] + "  engine: ???")
    engine = {
        "_target_": "preset_project.code.Engine",
        "_convert_": "all",
        "speed": 1,
        "label": "${model.speed}",
    }
    write("config/model/v8.yaml", yaml.safe_dump(engine | {"gears": gears}, sort_keys=False))
    planner = built(*translated(f"{LINE} model=v8 model.speed=2 'planner.cruise.engine=\\${{model}}'"))
    assert vars(planner.engine) == {"speed": 2, "label": 2, "gears": gears}


def test_the_projects_modules_come_before_installed_ones_from_any_folder(project, tmp_path, monkeypatch):
    write("installed/preset_project/code.py", "raise SystemExit('the wrong one')")
    sys.path.insert(0, str(tmp_path / "installed"))
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert built(f"planner={tmp_path}/config/planner/cruise.yaml", "planner.weights=w").engine.speed == 3


def test_a_package_with_our_name_is_refused(project):
    Path("preset_project").rename("planner")
    write("config/planner/cruise.yaml", PRESET.replace("preset_project", "planner"))
    with pytest.raises(InputError, match="called planner, as ours is"):
        built("planner=config/planner/cruise.yaml", "planner.weights=w")


def test_an_edited_copy_of_a_built_in_planner_runs_in_its_place(translated):
    line, home = "+simulation=open_loop_boxes planner=pdm_closed_planner", "tuplan_garage/planning"
    assert translated(line)[0] == "planner=pdm_closed"
    preset = f"{home}/script/config/simulation/planner/pdm_closed_planner.yaml"
    write(
        preset,
        f"pdm_closed_planner: {{_target_: {read_table('simulation')['planners']['pdm_closed_planner'][1]}}}",
    )
    write(f"{home}/simulation/planner/pdm_planner/scoring/pdm_scorer.py", "WEIGHT = 2")
    assert translated(line)[0] == f"planner={preset}"


def test_a_share_of_a_gpu_limits_the_workers(translated, monkeypatch):
    monkeypatch.setattr("planner.devkit.scripts.simulation.local_gpus", lambda: 2)
    assert "workers=13" in translated(
        f"{LINE} worker.threads_per_node=128 number_of_gpus_allocated_per_simulation=0.15"
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("duration: 2.0", "duration: 4.0"), "simulation_history_buffer_duration=4.0: cannot be honoured"),
        (("- default_common", "- my_common"), "its defaults entry my_common: cannot be honoured"),
        (
            ("- splitter: nuplan", "- ego_controller/tracker: ilqr_tracker"),
            "ilqr_tracker: cannot be honoured",
        ),
    ],
)
def test_what_the_folder_changes_is_honoured_or_refused(translated, change, cause):
    write("config/default_simulation.yaml", MAIN.replace(*change))
    assert cause in translated(LINE)


@pytest.mark.skipif(bool(find_spec("nuplan")), reason="nuplan-devkit is installed")
def test_another_model_of_the_devkit_needs_the_devkit(translated):
    line = "+simulation=open_loop_boxes planner=ml_planner model=urban_driver_open_loop_model"
    assert "needs the module nuplan" in translated(line)


@pytest.mark.slow
def test_a_projects_planner_runs_beside_ours_and_continues(project, devkit_home, capsys):
    line = (
        f"{LINE} planner=[cruise,idm_planner] scenario_filter=all_scenarios worker=sequential output_dir=out"
    )
    arguments = [*line.split(), f"scenario_filter.scenario_tokens=[{RED_LIGHT}]"]
    assert run_simulation(arguments) == 0
    assert [run.planner for run in Run.open_all("out")] == ["idm", "cruise"]
    assert Run.open("out/cruise/nonreactive").rollout(RED_LIGHT).plans.at(0)[1][1, 3] == pytest.approx(3)
    assert set(pq.read_table("out/runner_report.parquet")["planner_name"].to_pylist()) == {
        "IDMPlanner",
        "cruise",
    }
    assert run_simulation(arguments) == 2 and "resume=true" in capsys.readouterr().err
    assert run_simulation([*arguments, "+resume=true"]) == 0
    write("config/planner/cruise.yaml", PRESET.replace("speed: 3", "speed: 4"))
    assert run_simulation([*arguments, "+resume=true"]) == 2 and "planner settings" in capsys.readouterr().err
    assert json.loads(Path("out/cruise/nonreactive/summary.json").read_text())["sees_future"] is False
