"""A researcher's feature set, augmentation and model outputs, from one file."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

import planner
from planner.trainer import TrainerConfig
from tests.conftest import ROOT

OWN, TRANSFORMER = ROOT / "examples/own_features.py", ROOT / "examples/transformer.py"
SHORT = ["trainer.max_steps=3", "trainer.batch_size=4", "scenario_filter.limit_total_scenarios=30"]
DRIVING = ["rollouts.at_steps=[1]", "rollouts.scenarios=1", "closed_loop.scenarios=1"]


def scored(folder):
    return json.loads(Path(folder, "summary.json").read_text())["scored"]


@pytest.mark.slow
def test_own_features_and_augmentation_go_from_logs_to_scores_on_workers(cli, town_root, tmp_path):
    source = tmp_path / "my_features.py"
    source.write_text(OWN.read_text())
    data = [f"data.root={town_root}", "workers=2", "trainer.loader_workers=1"]
    own = [f"features={source}:Neighbours", "features.radius_m=25", f"model={source}:DeepSet"]
    own += [f"augmentation={source}:DropObjects,perturb,mirror", "augmentation.DropObjects.rate=0.5"]
    status, printed = cli("train", *data, *own, *SHORT, *DRIVING, "output_dir=run")
    assert status == 0, printed
    stored = torch.load("run/checkpoints/last.pt")["metadata"]
    assert (stored["features"]["radius_m"], stored["augmentation"][0]) == (25, ["DropObjects", {"rate": 0.5}])
    assert cli("train", "config=run/config.yaml", "trainer.resume=true", "workers=1")[0] == 0

    keys = [data[0], "planner=ml", "planner.checkpoint=run/checkpoints/last.pt", f"plugins={source}"]
    status, printed = cli("simulate", *keys, "scenario_filter.limit_total_scenarios=1", "output_dir=out")
    assert (status, scored("out")) == (0, 1), printed
    with pytest.MonkeyPatch.context() as edit:
        edit.setattr("my_features.Neighbours.encode", lambda self, moment: {})
        status, printed = cli("simulate", *keys, "output_dir=again")
    assert status == 2 and "the code of Neighbours has changed" in printed


@pytest.mark.slow
def test_the_transformer_trains_on_rollouts_drives_and_is_drawn(cli, town_root):
    keys = [f"data.root={town_root}", "workers=1"]
    model = [
        "features=polylines",
        "features.map_radius_m=30",
        f"model={TRANSFORMER}:Transformer",
        "model.width=8",
    ]
    status, printed = cli("train", *keys, *model, *SHORT, *DRIVING, "output_dir=run")
    assert status == 0, printed
    assert json.loads(Path("run/summary.json").read_text())["metrics"]["val/terms/route"] > 0
    assert cli("inspect", "cache", "sample=0", "output_dir=look")[0] == 0 and any(Path("look").glob("*.png"))
    episodes = planner.load_episodes(
        planner.NuPlan(town_root), planner.ScenarioFilter(limit_total_scenarios=2)
    )
    observations, checkpoint = planner.Simulation(episodes).reset(), Path("run/checkpoints/last.pt")
    for kind in (planner.MLPlanner, planner.HybridPlanner):
        plans = kind(checkpoint).plan_batch(observations)
        assert [plan.time_us[0] for plan in plans] == [observation.time_us for observation in observations]


class Returning(planner.Model):
    def __init__(self, features, what: str = ""):
        super().__init__(features)
        self.what, self.weight = what, torch.nn.Parameter(torch.zeros(()))

    def forward(self, graph):
        plans = graph.target * self.weight
        modes, logits = plans[:, None], plans[:, :1, 0]
        return {
            "dict": {"plans": plans},
            "short": plans[:, :3],
            "no modes": planner.Prediction(plans, logits),
            "logits": planner.Prediction(modes, logits[:, 0]),
            "futures": planner.Prediction(modes, logits, plans),
            "extras": planner.Prediction(modes, logits, extras={"count": 3}),
        }[self.what]


@pytest.mark.parametrize(
    ("what", "message"),
    [
        ("dict", "must return a tensor or a planner.Prediction, not a dict"),
        ("short", r"shape \[4, 16, 3\], not \[4, 3, 3\]"),
        ("no modes", r"trajectories must have the shape \[4, modes, 16, 3\]"),
        ("logits", r"logits must have the shape \[4, 1\], not \[4\]"),
        ("futures", "actor_futures must have the shape"),
        ("extras", "extras must be a dict of tensors"),
    ],
)
def test_a_wrong_output_gets_a_plain_message(town_cache, tmp_path, what, message):
    trainer = TrainerConfig(max_steps=1, batch_size=4)
    with pytest.raises(planner.InputError, match=f"model=Returning: .*{message}"):
        planner.train(town_cache, tmp_path, model=Returning, model_settings={"what": what}, trainer=trainer)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([f"features={OWN}:DeepSet"], "must be a subclass of planner.FeatureSet"),
        ([f"augmentation={OWN}:DeepSet"], "must be a subclass of planner.Augmentation"),
        (
            ["augmentation=mirror,perturb", "augmentation.probability=1"],
            "write augmentation.NAME.probability",
        ),
        (["augmentation=perturb,perturb"], "two have the same name"),
        (["augmentation=mirror,devkit"], "cannot be combined"),
        ([f"features={OWN}:Neighbours", f"model={OWN}:DeepSet", "loss.off_road=1"], "loss.off_road reads"),
    ],
)
def test_a_wrong_choice_is_named(cli, town_root, keys, message):
    status, printed = cli("train", f"data.root={town_root}", "workers=1", *SHORT, *keys)
    assert status == 2 and message in printed, printed


def test_a_planner_that_sees_too_little_history_for_its_features_is_told(town):
    episodes = planner.load_episodes(town, planner.ScenarioFilter(limit_total_scenarios=1))
    with pytest.raises(planner.InputError, match="needs 3 s of history"):
        planner.model_input(planner.PolylineFeatures(history_s=3.0), planner.Simulation(episodes).reset()[0])


@dataclass(frozen=True)
class Peeking(planner.PolylineFeatures):
    """Reads more than its base class stores."""

    def encode(self, moment):
        history, lane_map = moment.history, moment.lane_map
        seen = (
            len(lane_map.lanes_at(*history.ego[-1, :2])),
            len(history.lights.status),
            len(history.routes.goal),
        )
        return super().encode(moment) | {"seen": np.array([seen])}


def test_a_subclass_of_a_built_in_set_sees_in_the_cache_what_it_sees_in_the_log(town, tmp_path):
    log, features = town.logs[0], Peeking(max_agents=2)
    wanted = planner.ScenarioFilter(log_names=[log.name], limit_total_scenarios=1)
    planner.build_cache(town, tmp_path, features=features, scenario_filter=wanted)
    cache, scene = planner.Cache(tmp_path), town.read(log)
    logged = features.build(scene, town.lane_map(log, scene.map_name), int(cache.contents.samples.frame[0]))
    assert cache[0]["seen"].tolist() == logged["seen"].tolist()
    assert logged["seen"].min() == logged["seen"][0, 2] == 1


def test_an_augmentation_gets_the_whole_map_and_makes_its_own_promises(town_cache):
    class Looking(planner.Perturbation):
        def vary(self, moment, random):
            lanes.extend(moment.lane_map.lanes_at(*moment.scene.ego[moment.present, :2]))
            return moment

    lanes = []
    planner.Cache(town_cache).sample(0, Looking())
    assert lanes and planner.Perturbation.moves_only_ego and not Looking.moves_only_ego


def test_a_builder_cannot_replace_a_built_in_array(town_cache):
    sample = planner.Cache(town_cache)[0] | {"extra.ego_motion": np.zeros((1, 3), np.float32)}
    with pytest.raises(planner.InputError, match="already have an array ego_motion"):
        planner.collate([sample])


def test_a_setting_without_a_type_is_refused_as_it_would_be_ignored():
    with pytest.raises(planner.InputError, match="max_agents needs a type"):
        type("Few", (planner.PolylineFeatures,), {"max_agents": 5})
