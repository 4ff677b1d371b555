"""Runs the `sh` and `python` blocks of the manual on the generated town, with their sizes turned down."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import planner
import planner.trainer
from tests.conftest import ROOT

pytestmark = pytest.mark.xdist_group("docs")

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FEW, TWO = "scenario_filter.limit_total_scenarios=40", "scenario_filter.limit_total_scenarios=2"
SMALL = {
    "cache": [FEW, "workers=1"],
    "train": [FEW, "workers=1", "trainer.max_steps=2", "trainer.batch_size=2", "trainer.limit_val_batches=1"],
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
    names = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text()):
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


@pytest.fixture
def home(town_root, tmp_path, monkeypatch, cli):
    """A user's folder: nuPlan's layout under ~/nuplan/dataset, beside this project's scripts."""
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


@pytest.mark.parametrize(
    "page", [page for page in PAGES[1:] if BLOCK.search(page.read_text())], ids=lambda page: page.name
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
