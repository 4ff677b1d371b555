"""What the compiler is given. tests/cli/test_compiled_recipe.py runs the code that Inductor makes of it."""

from functools import partial

import pytest
import torch

from planner import DefaultFeatures, DevkitFeatures, LaneGCN, collate
from planner.devkit.network import DevkitLaneGCN
from planner.scene.map_builder import build_map
from planner.trainer.compiling import compiled
from tests.features.handmade import NOW, road, straight_drive
from tests.models.test_lanegcn import CARS, task_of

pytestmark = pytest.mark.slow

MODELS = {
    "default": lambda: LaneGCN(DefaultFeatures(), width=16, lane_blocks=1, fusion_layers=1),
    "devkit": lambda: DevkitLaneGCN(DevkitFeatures(), width=16, lane_blocks=1, attention_layers=1),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_graph_holds_the_model_and_its_losses_for_any_batch(name, monkeypatch):
    model, graphs = MODELS[name]().eval(), []
    full, no_agents, no_lanes, neither = (
        model.features.build(straight_drive(8.0, cars), lane_map, NOW)
        for lane_map in (road(), build_map("none"))
        for cars in (CARS, [])
    )

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    task = task_of(model)
    # The first compiled batch has as many actors as samples, which must not be taken for a rule.
    batches = [neither], [no_agents] * 2, [full, neither, no_lanes], [full], [no_lanes] * 3, [full] * 9
    with compiled(task), torch.no_grad():
        for graph in map(collate, batches):
            torch.testing.assert_close(
                task.validation_step(graph).loss, task_of(model).validation_step(graph).loss
            )
    assert len(graphs) == 1
