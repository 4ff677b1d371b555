"""Models with a loss and statistics of their own, which sample in `forward`."""

import json
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import planner
from planner import InputError
from planner.learning.task import PlanningTask, loss_terms
from planner.trainer import TrainerConfig, load_checkpoint
from tests.cli.launchers import PLANNER
from tests.conftest import ROOT
from tests.learning.networks import Scenes

FLOW = ROOT / "examples/flow_planner.py"


class Gaussian(planner.Model):
    calls = []  # noqa: RUF012

    def __init__(self, features, spread: float = 1.0):
        super().__init__(features)
        self.spread, self.offset = spread, nn.Parameter(torch.zeros(16, 3))
        self.register_buffer("mean", torch.zeros(16, 3))

    def fit_statistics(self, batches):
        self.calls.append("statistics")
        count = sum(graph.num_graphs for graph in batches)
        self.mean = sum(graph.target.sum(dim=0) for graph in batches) / count

    def loss(self, graph):
        error = self.mean + self.offset + 0.1 * torch.randn_like(graph.target) - graph.target
        return {"near": error.abs().mean(dim=(1, 2)), "speed": graph.target[:, 0, 0].abs()}

    def forward(self, graph):
        self.calls.append("training" if self.training else "sampling")
        return self.mean + self.offset + self.spread * torch.randn_like(graph.target)


@pytest.fixture
def train(town_cache, tmp_path):
    Gaussian.calls.clear()

    def run(name="run", model=Gaussian, trainer=None, **keys):
        config = TrainerConfig(**{"max_steps": 4, "batch_size": 8, "resume": True} | (trainer or {}))
        return planner.train(town_cache, tmp_path / name, model=model, trainer=config, **keys)

    return run


def stored(result):
    return load_checkpoint(result.checkpoint.with_name("last.pt"))


def test_its_terms_are_the_loss_and_it_samples_only_to_be_measured(train):
    metrics = train(losses={"speed": 0.5}).metrics
    assert {name for name in metrics if "/terms/" in name} == {"val/terms/near", "val/terms/speed"}
    assert metrics["val/terms/speed"] > 0.1  # so it saw the labels
    assert metrics["val/loss"] == pytest.approx(metrics["val/terms/near"] + metrics["val/terms/speed"] / 2)
    assert set(Gaussian.calls) == {"statistics", "sampling"} and "val/agent_min_ade" not in metrics


def test_a_term_is_turned_off_and_a_built_in_one_added(train):
    metrics = train(losses={"speed": 0, "likeliest": 1}).metrics
    assert {name for name in metrics if "/terms/" in name} == {"val/terms/near", "val/terms/likeliest"}


@pytest.mark.parametrize(
    ("losses", "message"),
    [
        ({"neer": 2}, r"loss\.neer: the terms are .*near"),
        ({"near": 0, "speed": 0}, "no term to train on"),
        ({"near": lambda prediction, graph: 0}, "has that term"),
    ],
)
def test_wrong_terms_are_explained(train, losses, message):
    with pytest.raises(InputError, match=message):
        train(losses=losses)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda self, graph: self.offset.sum(), "must return tensors by name, not a Tensor"),
        (lambda self, graph: {"all": self.offset}, r"loss\.all must return a tensor with a value for each"),
    ],
)
def test_a_wrong_loss_is_explained(train, loss, message):
    with pytest.raises(InputError, match=message):
        train(model=type("Wrong", (Gaussian,), {"loss": loss}))


def test_statistics_come_from_the_training_samples_alone(train, town_cache):
    result, cache = train(augmentation="none"), planner.Cache(town_cache)
    rows = [row for row in range(len(cache)) if cache.contents.logs_among([row])[0] in result.train_logs]
    targets = np.concatenate([cache.sample(row)["target"] for row in rows])
    assert 0 < len(rows) < len(cache)
    np.testing.assert_allclose(planner.load_model(result.checkpoint).mean, targets.mean(axis=0), atol=1e-4)


def test_statistics_are_fitted_once_and_with_the_average_resume_exactly(train):
    whole = train("whole", trainer={"ema": 0.9})
    Gaussian.calls.clear()
    train("parts", trainer={"ema": 0.9, "max_steps": 2})
    parts = train("parts", trainer={"ema": 0.9})
    tuned = train("tuned", start_from=whole.checkpoint, seed=1)
    assert Gaussian.calls.count("statistics") == 1
    torch.testing.assert_close(stored(parts)["model"], stored(whole)["model"], rtol=0, atol=0)
    assert stored(tuned)["model"]["mean"].equal(stored(whole)["model"]["mean"])


@pytest.mark.slow
def test_two_processes_have_the_statistics_of_one(train):
    one, two = train("one"), train("two", trainer={"devices": 2, "ema": 0.9})
    assert stored(one)["model"]["mean"].equal(stored(two)["model"]["mean"])


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda model: setattr(model, "scale", torch.ones(3)), "sets scale, which a checkpoint"),
        (lambda model: setattr(model, "spread", 2.0), "sets spread"),
        (lambda model: setattr(model, "mean", torch.ones(3)), "sets mean"),
        (lambda model: model.register_buffer("late", torch.ones(3)), "sets late"),
        (lambda model: model.mean.fill_(torch.nan), "leaves NaN in mean"),
    ],
)
def test_statistics_that_would_be_lost_are_refused(train, fit, message):
    with pytest.raises(InputError, match=message):
        train(model=type("Forgetful", (Gaussian,), {"fit_statistics": lambda self, batches: fit(self)}))


def test_settings_change_at_inference(train, cli, town_root, town_cache):
    checkpoint = train().checkpoint
    assert planner.load_model(checkpoint, settings={"spread": 3}).spread == 3
    assert planner.HybridPlanner(checkpoint, model={"spread": "0.5"}).model.spread == 0.5
    errors = []
    for spread in (0, 100):
        keys = f"checkpoint={checkpoint}", f"cache.path={town_cache}", f"planner.model.spread={spread}"
        assert cli("test", *keys, f"output_dir={spread}")[0] == 0
        errors.append(json.loads(Path(f"{spread}/summary.json").read_text())["metrics"]["test/ade"])
    assert errors[1] > errors[0] + 50

    keys = [f"data.root={town_root}", "planner=ml", f"planner.checkpoint={checkpoint}", "workers=1"]
    keys += ["scenario_filter.limit_total_scenarios=1", "output_dir=out"]
    assert cli("simulate", *keys, "planner.model.spread=0")[0] == 0
    assert '"planner.model.spread"' in Path("out/run.json").read_text()
    assert cli("simulate", *keys, "planner.model.spread=0.1")[0] == 2
    status, printed = cli("simulate", *keys, "planner.model.spred=0")
    assert status == 2 and "Did you mean planner.model.spread" in printed


class Scheduled(Gaussian):
    def __init__(self, features, spread: float = 1.0, width: int = 2):
        super().__init__(features)
        self.layer = nn.Linear(width, 1)
        self.register_buffer("schedule", spread * torch.ones(3))


@pytest.mark.parametrize(
    ("settings", "message"), [({"width": 3}, "width: the weights do not fit"), ({"spread": 2}, "no effect")]
)
def test_a_setting_that_the_weights_depend_on_is_refused(tmp_path, settings, message):
    planner.save_model(Scheduled(planner.DefaultFeatures()), tmp_path / "model.pt")
    with pytest.raises(InputError, match=message):
        planner.load_model(tmp_path / "model.pt", settings=settings)


def test_a_saved_model_keeps_its_settings_weights_and_logs(tmp_path):
    model = Scheduled(planner.DefaultFeatures(max_agents=3), 0.25, width=5)
    planner.save_model(model, tmp_path / "new/model.pt", training_logs=["b", "a.db"])
    driver = planner.MLPlanner(tmp_path / "new/model.pt")
    assert (driver.training_logs, driver.features) == (["a", "b"], model.features)
    torch.testing.assert_close(driver.model.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_loaded_model_is_saved_with_all_that_it_has_learnt_from(checkpoint, tmp_path):
    model = planner.load_model(checkpoint, settings={"ego_dropout": 1})
    planner.save_model(model, tmp_path / "model.pt", training_logs=["later"])
    again = planner.load_model(tmp_path / "model.pt")
    assert set(again.training_logs) == {"later", *model.training_logs} != {"later"}
    assert (again.drawn_split, again.ego_dropout) == (model.drawn_split, 1)


def test_a_model_that_would_not_load_is_not_saved(tmp_path):
    model = Gaussian(planner.DefaultFeatures())
    model.added = nn.Linear(1, 1)
    with pytest.raises(InputError, match=r"added\.weight is not in the model"):
        planner.save_model(model, tmp_path / "model.pt")
    assert not list(tmp_path.iterdir())


def test_a_saved_model_notices_that_its_code_has_changed(tmp_path, monkeypatch):
    planner.save_model(Gaussian(planner.DefaultFeatures()), tmp_path / "model.pt")
    monkeypatch.setattr(Gaussian, "forward", lambda self, graph: graph.target)
    with pytest.raises(InputError, match="the code of Gaussian has changed"):
        planner.load_model(tmp_path / "model.pt")


_MEMOISING = """
import planner, torch

TABLES = {}

class Memoising(planner.Model):
    def __init__(self, features):
        super().__init__(features)
        self.offset = torch.nn.Parameter(torch.zeros(3))

    def table(self, size):
        return TABLES.setdefault(size, torch.arange(size))
"""


def test_a_memo_that_a_model_filled_before_it_was_saved_is_no_change_of_its_code(tmp_path):
    source = tmp_path / "memoising.py"
    source.write_text(_MEMOISING)
    model = runpy.run_path(str(source))["Memoising"](planner.DefaultFeatures())
    model.table(4)
    planner.save_model(model, tmp_path / "model.pt")
    imported_anew = runpy.run_path(str(source))["Memoising"]
    assert type(planner.load_model(tmp_path / "model.pt")) is imported_anew


def test_a_model_that_began_with_unknown_logs_never_claims_to_know_them(train, town_cache, tmp_path, caplog):
    planner.save_model(Gaussian(planner.Cache(town_cache).features), tmp_path / "start.pt")
    for name, start, warns in (("tuned", tmp_path / "start.pt", True), ("new", None, False)):
        result = train(name, start_from=start)
        assert stored(result)["metadata"]["training_logs"] == result.train_logs
        planner.save_model(planner.load_model(result.checkpoint), tmp_path / "again.pt")
        caplog.clear()
        planner.evaluate(tmp_path / "again.pt", town_cache, tmp_path / f"tested-{name}")
        assert ("training logs are not known" in caplog.text) == warns


@pytest.mark.slow
def test_the_flow_planner_trains_on_rollouts_and_drives_the_same_every_time(cli, town_root):
    data = f"data.root={town_root}", "workers=1"
    keys = ["trainer.max_steps=3", "trainer.batch_size=4", "scenario_filter.limit_total_scenarios=30"]
    keys += ["trainer.ema=0.9", "rollouts.at_steps=[1]", "rollouts.scenarios=1", "closed_loop.scenarios=1"]
    status, printed = cli(
        "train", *data, *keys, f"model={FLOW}:FlowPlanner", "model.width=8", "output_dir=run"
    )
    assert status == 0, printed
    keys = ["planner=ml", "planner.checkpoint=run/checkpoints/last.pt", "planner.model.steps=2"]
    drives = []
    for lockstep in (1, 2):
        more = "scenario_filter.limit_total_scenarios=2", f"lockstep={lockstep}", f"output_dir={lockstep}"
        assert cli("simulate", *data, *keys, *more)[0] == 0
        drives.append(
            {rollout.scenario: rollout.ego.tolist() for rollout, _ in planner.Run.open(str(lockstep))}
        )
    assert drives[0] == drives[1] and len(drives[0]) == 2
    # A new process knows the class only from `model=`.
    keys = [f"model={FLOW}:FlowPlanner", "model.width=8", "start_from=run/checkpoints/last.pt"]
    subprocess.run([*PLANNER, "train", *keys, "trainer.max_steps=1", "output_dir=on"], check=True)


@pytest.mark.slow
def test_its_own_loss_compiles(monkeypatch):
    graphs, compile_ = [], torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, **_: compile_(f, backend=lambda graph, _: graphs.append(graph) or graph)
    )
    model = Gaussian(planner.DefaultFeatures())
    task, scenes = PlanningTask(model, loss_terms(Gaussian, {})), Scenes(model.features)
    task.typical_batches = lambda: (scenes.batch(range(start, start + 4)) for start in (1, 4, 8, 4))
    task.compile()
    batch = scenes.batch(range(4, 8))
    speed = (batch.target[:, 0, 0].abs() * batch.loss_weight).mean()
    torch.testing.assert_close(task.training_step(batch).logs["terms"]["speed"], speed)
    assert len(graphs) == 1
