"""Runs the manual's `sh` and `python` blocks on the generated town at a small size, and checks its names."""

import ast
import builtins
import json
import re
import runpy
import shlex
import shutil
import symtable
import sys
from pathlib import Path

import pytest

import planner
import planner.planners.pdm
import planner.trainer
from tests.conftest import ROOT
from tests.report.test_table import compile_latex

pytestmark = pytest.mark.xdist_group("docs")

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
SWEEPS = ROOT / "docs/experiments.md"
MANUAL = [page for page in PAGES if page.name not in ("architecture.md", "contributing.md")]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# (\w+\.py)\n")  # a block that starts so is a file for the reader to save
MODULES = {module.__name__: module for module in (planner, planner.trainer, planner.planners.pdm)}
# The devkit's names in the porting table, and placeholders.
NOT_OURS = {"AbstractPlanner", "InterpolatedTrajectory", "initialize", "compute_planner_trajectory"}
NOT_OURS |= {"Scenario", "Example"}  # Waymo's messages
NOT_OURS |= {"name", "observation_type", "get_map_object", "NaN", "Infinity", "glob", "tag", "interval"}
NOT_OURS |= {
    "breakpoint",
    "lines",
    "boxes",
    "points",
    "text",
    "ranking",
    "value",
    "values",
}  # the last seven of `observation.draw`
FEW, TWO = "scenario_filter.limit_total_scenarios=40", "scenario_filter.limit_total_scenarios=2"
SMALL = {
    "cache": [FEW, "workers=1"],
    "train": [FEW, "workers=1", "trainer.max_steps=2", "trainer.batch_size=2", "trainer.limit_val_batches=1"],
    "reinforce": [TWO, "workers=1", "ppo.samples=200", "ppo.envs=4", "closed_loop.scenarios=1"],
    "simulate": [TWO, "workers=1"],
    "run_training.py": [
        *(FEW, "worker=sequential", "model.feature_dim=8", "data_loader.params.num_workers=0"),
        *(
            f"lightning.trainer.params.{key}=1"
            for key in ("max_epochs", "limit_train_batches", "limit_val_batches")
        ),
    ],
    "run_simulation.py": [TWO, "worker=sequential"],
}


def run_command(words, cli, monkeypatch):
    if words[0] == "planner":
        return cli(*words[1:], *SMALL.get(words[1], []))
    assert words[0] == "python"
    monkeypatch.setattr(sys, "argv", [*words[1:], *SMALL[Path(words[1]).name]])
    with pytest.raises(SystemExit) as exited:
        runpy.run_path(words[1], run_name="__main__")
    return exited.value.code, ""


def run_page(page, cli, monkeypatch):
    """Returns what its last command printed."""
    names, printed = {"__name__": "__main__"}, ""
    for language, code in BLOCK.findall(page.read_text()):
        if saved := FILE_NAME.match(code):
            Path(saved[1]).write_text(code)
            continue
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            status, printed = run_command(shlex.split(line, comments=True), cli, monkeypatch)
            assert status == 0, f"{line}\n{printed}"
    if "Cruise" in names:
        few = planner.ScenarioFilter(limit_total_scenarios=1)
        (run,) = planner.simulate(
            planner.NuPlan("~/nuplan/dataset"), names["Cruise"], "cruise", scenario_filter=few
        )
        assert run.summary["scored"] == 1
    return printed


@pytest.fixture
def home(town_root, tmp_path, monkeypatch, cli):
    """A user's folder: nuPlan's layout under ~/nuplan/dataset, beside this project's scripts."""
    monkeypatch.setattr(sys, "path", sys.path[:])  # or else a page's plug-in leaves `nuplan/` importable
    dataset = tmp_path / "nuplan/dataset"
    shutil.copytree(town_root / "maps", dataset / "maps")
    for split in ("splits/mini", "trainval"):
        shutil.copytree(town_root / "logs", dataset / "nuplan-v1.1" / split)
    for folder in ("examples", "tools"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    roots = {
        "NUPLAN_DATA_ROOT": dataset,
        "NUPLAN_MAPS_ROOT": dataset / "maps",
        "NUPLAN_EXP_ROOT": tmp_path / "exp",
    }
    for name, value in {"HOME": tmp_path, **roots}.items():
        monkeypatch.setenv(name, str(value))


@pytest.mark.slow
def test_the_tutorial_goes_from_an_empty_folder_to_a_scored_model(cli, monkeypatch):
    run_page(TUTORIAL, cli, monkeypatch)
    trained = json.loads(Path("runs/mlp/summary.json").read_text())
    assert trained["settings"]["model"]["name"] == "RouteMLP"
    for name in ("idm", "ml"):
        run = planner.Run.open(f"runs/scores/{name}/nonreactive")
        assert run.summary["scored"] == 2
        assert not set(run.scores["log_name"].to_pylist()) & set(trained["train_logs"])
    assert Path("runs/report/index.html").exists()


@pytest.mark.slow
def test_a_sweep_becomes_a_table_that_compiles(home, cli, monkeypatch, tmp_path):
    monkeypatch.setitem(SMALL, "simulate", [*SMALL["simulate"], "scenario_filter.limit_total_scenarios=1"])
    table = run_page(SWEEPS, cli, monkeypatch)
    assert r"planner & lr & nonreactive & reactive \\" in table
    assert re.findall(r"^ml & ([\d.]+) & \S+ \$\\pm\$", table, re.MULTILINE) == ["0.001", "0.003"]
    assert "over 2 seeds" in table
    compile_latex(table, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES[1:] if page not in (TUTORIAL, SWEEPS) and BLOCK.search(page.read_text())],
    ids=lambda page: page.name,
)
def test_a_page_runs(page, home, cli, monkeypatch):
    if page.name == "report.md":  # it reports on the README's runs
        run_page(PAGES[0], cli, monkeypatch)
    if page.name == "from-devkit.md":
        bring_a_devkit_project(cli)
    run_page(page, cli, monkeypatch)


def bring_a_devkit_project(cli):
    model = [
        "features=devkit",
        "model=lanegcn_devkit",
        "model.width=8",
        "cache.path=old",
        "output_dir=runs/old",
    ]
    assert cli("train", "data.root=~/nuplan/dataset", *model, *SMALL["train"])[0] == 0
    assert cli("export", "checkpoint=runs/old/checkpoints/best.pt", "to=epoch=9.ckpt")[0] == 0
    first, *others = (log.name for log in planner.NuPlan("~/nuplan/dataset").logs)
    Path("splitter.yaml").write_text(f"log_splits: {{val: [{first}], train: [{', '.join(others)}]}}")
    Path("val14_split.yaml").write_text("log_names: ${splitter.log_splits.val}")


def test_no_example_scores_a_checkpoint_on_the_logs_that_chose_it():
    commands = "".join(page.read_text() for page in (*PAGES, TUTORIAL)).replace("\\\n", " ").splitlines()
    scoring = [line for line in commands if re.match(r"planner (simulate|test) .*checkpoint=", line)]
    assert scoring and not [line for line in scoring if "best.pt" in line and "data.split=test" not in line]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, _, anchor in re.findall(r"\]\((?!http)([^)#]*)(#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_api_page_lists_exactly_the_public_names():
    ours, trainers = (ROOT / "docs/api.md").read_text().split("## `planner.trainer`")
    for module, text in ((planner, ours), (planner.trainer, trainers)):
        rows = "".join(line for line in text.splitlines() if line.startswith("|"))
        assert set(re.findall(r"`(\w+)`", rows)) == set(module.__all__)
        assert all(getattr(module, name) for name in module.__all__)


def globals_read(scope):
    read = {
        symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global() and symbol.is_referenced()
    }
    return read.union(*map(globals_read, scope.get_children()))


def snippet_faults(code):
    """Names that a snippet does not define, and private names that it imports."""
    scope = symtable.symtable(code, "snippet", "exec")
    defined = {
        symbol.get_name() for symbol in scope.get_symbols() if symbol.is_assigned() or symbol.is_imported()
    }
    faults = globals_read(scope) - defined - set(dir(builtins))
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "planner":
            public = MODULES[node.module].__all__ if node.module in MODULES else []
            faults |= {alias.name for alias in node.names if alias.name not in public}
    return faults


def members(thing):
    return {*dir(thing), *getattr(thing, "__annotations__", {})}


def prose_faults(text):
    """Classes and calls in backticks that are not public, or whose module the page does not name."""
    homes = {name: module for module in MODULES.values() for name in module.__all__}
    public = {name: getattr(module, name) for name, module in homes.items()}
    methods = set().union(*(members(thing) for thing in public.values() if isinstance(thing, type)))
    prose = " ".join(re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL).split())
    faults = set()
    for span in re.findall(r"`([^`]+)`", prose):
        # Another library's names are written in full, and those in a user's file follow a colon.
        span = re.sub(r"\b(torch|ray|weakref)\.[\w.]+|:\w+|\"[^\"]*\"", "", span)
        classes = re.findall(r"\b([A-Z]+[a-z]\w*)(?:\.(\w+))?", span)
        for name, member in [*classes, *((call, "") for call in re.findall(r"\b([a-z_]\w*)\(", span))]:
            if name not in public:
                known = name in NOT_OURS or name in methods or hasattr(builtins, name)
            elif member and member not in members(public[name]):
                known = False
            else:
                home = homes[name].__name__
                imported = re.search(rf"^from {home} import .*\b{name}\b", text, re.MULTILINE)
                known = imported or f"from `{home}`" in prose or name in methods
            if not known:
                faults.add(name)
    return faults


def name_faults(text):
    snippets = [code for language, code in BLOCK.findall(text) if language == "python"]
    return prose_faults(text).union(*map(snippet_faults, snippets))


@pytest.mark.slow
@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_every_name_is_public_and_has_its_import(page):
    assert not name_faults(page.read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "faults"),
    [
        ("```python\ndef f():\n    return Plan, np\n```", {"Plan", "np"}),
        ("```python\nfrom planner.simulation import Episode\n```", {"Episode"}),
        (
            "Import from `planner`: `Pool.move_to(steps)`, `run_episodes(x)`",
            {"Pool", "move_to", "run_episodes"},
        ),
        ("Import from `planner`: `Plan.absent`, `Trainer`", {"Plan", "Trainer"}),
        ("Import from `planner`: `Plan.from_poses(poses)`", set()),
    ],
)
def test_a_private_or_unimported_name_is_caught(text, faults):
    assert name_faults(text) == faults
