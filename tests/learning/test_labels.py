"""No pass that yields a metric shows a model the future."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn import SAGEConv

from planner import (
    DefaultFeatures,
    DevkitFeatures,
    FeatureSet,
    InputError,
    Model,
    PolylineFeatures,
    ScenarioFilter,
    collate,
    evaluate,
    train,
)
from planner.learning.task import _without_labels
from planner.trainer import TrainerConfig
from tests.features.handmade import NOW, road, straight_drive
from tests.trainer.toys import Points, Regression, trainer

ONE_STEP = TrainerConfig(max_steps=1, batch_size=4)


@pytest.mark.parametrize("features", [DefaultFeatures(), PolylineFeatures(), DevkitFeatures()])
def test_a_batch_without_labels_is_that_of_a_moment_without_a_future(features):
    moment = features.moment(straight_drive(8.0, [(10, 0), (3, 4)]), road(), NOW)
    moments = moment, replace(moment, future=np.full_like(moment.future, -1))
    whole, blind = (collate([features.sample(each)], features) for each in moments)
    torch.testing.assert_close(_without_labels(whole).to_dict(), blind.to_dict(), rtol=0, atol=0)


@dataclass(frozen=True)
class WithHint(FeatureSet):
    """Its label has a name of its own."""

    def encode(self, moment):
        ahead = moment.scene.ego[moment.future, :2] - moment.scene.ego[moment.present, :2]
        return {"hint": (np.hypot(*ahead.T) * (moment.future >= 0))[None]}


class Peeking(Model):
    def __init__(self, features):
        super().__init__(features)
        self.shift = nn.Parameter(torch.zeros(3))

    def forward(self, graph):
        return graph.target + self.shift + (graph.hint[..., None] if "hint" in graph else 0)


def driven(prediction, graph):
    return prediction.likeliest.abs().amax(dim=(1, 2))


@pytest.mark.slow
@pytest.mark.parametrize("features", [DefaultFeatures(), WithHint()])
def test_a_model_that_reads_its_labels_gains_nothing(town, tmp_path, features):
    keys = {
        "dataset": town,
        "scenario_filter": ScenarioFilter(limit_total_scenarios=30),
        "metrics": {"driven": driven},
    }
    result = train(
        tmp_path / "cache", tmp_path / "run", features=features, model=Peeking, trainer=ONE_STEP, **keys
    )
    tested = evaluate(result.checkpoint, tmp_path / "cache", tmp_path / "test", **keys)
    for side, metrics in (("val", result.metrics), ("test", tested.metrics)):
        assert metrics[f"{side}/driven"] < 0.01 and min(metrics[f"{side}/ade"], metrics[f"{side}/loss"]) > 1


class Lazy(Model):
    def __init__(self, features):
        super().__init__(features)
        self.mix, self.head = SAGEConv((-1, -1), 8), nn.LazyLinear(3 * features.future_poses)

    def forward(self, graph):
        egos = self.mix(graph.actor_position / 10, graph.actor_to_actor)[graph.actor_ptr[:-1]]
        return self.head(egos).view(len(egos), -1, 3)


@pytest.mark.slow
def test_lazy_layers_train_and_load(town_cache, tmp_path):
    result = train(town_cache, tmp_path / "run", model=Lazy, trainer=ONE_STEP)
    tested = evaluate(result.checkpoint, town_cache, tmp_path / "test", split="val")
    assert tested.metrics["test/ade"] == pytest.approx(result.metrics["val/ade"])
    assert train(town_cache, tmp_path / "on", start_from=result.checkpoint, trainer=ONE_STEP).steps == 1


def test_the_trainer_names_a_lazy_layer_that_has_no_size(tmp_path):
    task = Regression()
    task.model[0] = nn.LazyLinear(8)
    with pytest.raises(InputError, match=r"lazy layers that were never called \(0.weight"):
        trainer(tmp_path).fit(task, Points(4))
