"""Exported files, run on scenes of the generated town that the export never saw."""

import pickle
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn import global_mean_pool
from torch_geometric.utils import to_dense_batch

from planner import DefaultFeatures, InputError, Model, Prediction, collate, load_model, save_model
from planner.devkit.features import DevkitFeatures
from planner.devkit.network import DevkitLaneGCN
from planner.features.polylines import PolylineFeatures
from planner.models.export import export_model
from planner.scene.map_builder import build_map
from planner.support.plugins import load
from tests.conftest import ROOT

pytestmark = pytest.mark.slow

RUN_ALONE = """
import pickle, sys
sys.modules.update(dict.fromkeys({absent}))  # importing these fails
{loader}
stored, run = load(sys.argv[1])
pickle.dump((stored, list(map(run, pickle.load(sys.stdin.buffer)))), sys.stdout.buffer)
"""


def code_that_runs(path):
    """The manual's own, in a Python that has only the file's runtime."""
    kind, page = Path(path).suffix[1:], (ROOT / "docs/export.md").read_text()
    loader = page.split(f"# run_{kind}.py")[1].split("```")[0]
    return RUN_ALONE.format(absent=["planner", "torch" if kind == "onnx" else "onnxruntime"], loader=loader)


@pytest.fixture(scope="module")
def moments(town):
    """Batches of (scene, map, frame): busy ones, and those without objects, lanes or either."""
    log = town.logs[0]
    scene = town.read(log)
    lane_map, nowhere = town.lane_map(log, scene.map_name), build_map("nowhere")
    alone = replace(scene, objects=scene.objects.where(np.zeros(len(scene.objects.track), bool)))
    busy = [(scene, lane_map, frame) for frame in range(50, len(scene), len(scene) // 8)]
    sparse = [(alone, lane_map, 90), (scene, nowhere, 120), (alone, nowhere, 150)]
    return [busy, busy[:1], busy[2:4], *([one] for one in sparse), sparse[2:] * 2, sparse + busy[-1:]]


def assert_agrees(path, model, moments, noise=lambda batch: {}):
    """Runs the file in a process that cannot import planner, and returns what is stored in it.

    `noise` draws what the model does, in the same order.
    """
    batches = [collate([model.features.build(*one) for one in batch], model.features) for batch in moments]
    arrays = [{name: value.numpy() for name, value in batch.items()} for batch in batches]
    for batch, named in zip(batches, arrays, strict=True):
        torch.manual_seed(0)
        named |= {name: value.numpy() for name, value in noise(batch).items()}
    done = subprocess.run(
        [sys.executable, "-c", code_that_runs(path), path],
        input=pickle.dumps(arrays),
        stdout=subprocess.PIPE,
        check=True,
    )
    stored, results = pickle.loads(done.stdout)
    assert stored["features"] == model.features.settings()
    for batch, found in zip(batches, results, strict=True):
        torch.manual_seed(0)
        parts = Prediction.of(model(batch))._asdict()
        parts |= parts.pop("extras") or {}
        expected = {name: part.detach().numpy() for name, part in parts.items() if part is not None}
        assert list(found) == list(expected) == stored["outputs"]
        for name in expected:
            np.testing.assert_allclose(found[name], expected[name], 0, 1e-4, False, name, strict=True)
    return stored


def test_lanegcn_runs_in_onnx_runtime(cli, checkpoint, moments):
    status, printed = cli("export", f"checkpoint={checkpoint}", "to=model.onnx")
    assert (status, len(printed.splitlines())) == (0, 1)
    stored = assert_agrees("model.onnx", load_model(checkpoint), moments)
    assert stored["outputs"] == ["trajectories", "logits", "actor_futures"]
    assert "lane_to_lane" in stored["inputs"] and not {"target", "actor_future"} & set(stored["inputs"])
    written = Path("model.onnx").read_bytes()
    assert b"lanegcn.py" not in written
    assert cli("export", f"checkpoint={checkpoint}", "to=model.onnx")[0] == 2
    assert Path("model.onnx").read_bytes() == written


def test_the_devkits_network_runs_with_torch_alone(tmp_path, moments):
    model = DevkitLaneGCN(DevkitFeatures(lane_radius_m=30), width=8, lane_blocks=1, attention_layers=1).eval()
    export_model(model, tmp_path / "model.pt2")
    assert_agrees(tmp_path / "model.pt2", model, moments)


def test_a_model_and_a_builder_of_ones_own_are_named_as_plugins(cli, town_root, moments):
    own = Path("exported_model.py")
    own.write_text((ROOT / "examples/own_model.py").read_text())
    data = (
        f"data.root={town_root}",
        "scenario_filter.limit_total_scenarios=12",
        "workers=1",
        "cache.path=cache",
    )
    mine = f"features.extra={own}:Crowding", f"model={own}:SmallMLP", "augmentation=none"
    assert cli("train", *data, *mine, "trainer.max_steps=1", "trainer.batch_size=2", "output_dir=run")[0] == 0
    model = load_model("run/checkpoints/last.pt")
    own.write_text(own.read_text().replace("inputs / 10", "inputs * 0.1"))
    command = "export", "checkpoint=run/checkpoints/last.pt", f"plugins={own}", "to=model.onnx"
    refused = subprocess.run([sys.executable, "-m", "planner", *command], capture_output=True, text=True)
    assert refused.returncode == 2 and "accept_changed_code=true" in refused.stderr
    assert cli(*command, "accept_changed_code=true")[0] == 0
    assert assert_agrees("model.onnx", model, moments)["inputs"] == ["crowding", "ego_motion"]


class Attending(Model):
    """PyTorch's own transformer on padded arrays, with a further output."""

    def __init__(self):
        super().__init__(PolylineFeatures(future_poses=4))
        self.embed, self.head = nn.Linear(2, 8), nn.Linear(8, 4 * 3)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)

    def forward(self, batch):
        points = torch.cat([batch.actor_position, batch.map_lines[:, :, 0].mean(dim=2)], dim=1)
        valid = torch.cat([batch.actor_valid, batch.map_valid], dim=1)
        tokens = self.encoder(self.embed(points / 10), src_key_padding_mask=~valid)
        plans = self.head(tokens[:, 0]).view(batch.num_graphs, 1, 4, 3)
        return Prediction(plans, plans.new_zeros(len(plans), 1), extras={"tokens": tokens * valid[..., None]})


def test_a_transformer_takes_any_padding_and_keeps_its_extras(tmp_path, moments):
    model = Attending().eval()
    export_model(model, tmp_path / "model.pt2")
    stored = assert_agrees(tmp_path / "model.pt2", model, moments)
    assert stored["inputs"] == ["actor_position", "actor_valid", "map_lines", "map_valid"]
    assert stored["outputs"] == ["trajectories", "logits", "tokens"]


def test_the_example_transformer_runs_in_onnx_runtime(tmp_path, moments):
    kind = runpy.run_path(ROOT / "examples/transformer.py")["Transformer"]
    model = kind(PolylineFeatures(future_poses=16), width=8, layers=1, heads=2).eval()
    export_model(model, tmp_path / "model.onnx")
    assert assert_agrees(tmp_path / "model.onnx", model, moments)["outputs"][2:] == [
        "actor_futures",
        "waypoint",
    ]


def test_the_flow_planner_takes_its_noise_and_other_settings(cli, moments):
    source = ROOT / "examples/flow_planner.py"
    untrained = load(f"{source}:FlowPlanner", "model")(DefaultFeatures(), width=8)
    untrained.std[:, 1] = 0.05  # as the curvatures of real drives
    save_model(untrained, "flow.pt")
    settings = {"samples": 3, "steps": 2}
    keys = [f"planner.model.{name}={value}" for name, value in settings.items()]
    status, printed = cli("export", "checkpoint=flow.pt", f"plugins={source}", *keys, "to=model.onnx")
    assert status == 0, printed
    model = load_model("flow.pt", settings=settings)
    stored = assert_agrees(
        "model.onnx", model, moments, lambda batch: {"noise": torch.randn(batch.num_graphs, 3, 16, 2)}
    )
    assert stored["noise"] == {"noise": [None, 3, 16, 2]}


class Made(Model):
    """Every number of its plan is that of a function of the batch."""

    def __init__(self, function):
        super().__init__(DefaultFeatures())
        self.function = function

    def forward(self, graph):
        return graph.ego_motion[:, None].expand(-1, 16, 3) * 0 + self.function(graph)


def test_each_draw_is_an_input(tmp_path, moments):
    def sampled(graph):
        first, second = torch.randn(graph.num_graphs, 16, 3), torch.randn_like(graph.actor_size)
        return first.mul_(torch.rand(3)) + second[graph.actor_ptr[:-1], None, :1]

    def noise(batch):
        first, second = torch.randn(batch.num_graphs, 16, 3), torch.randn_like(batch.actor_size)
        return {"noise": first, "noise_1": second, "uniform": torch.rand(3)}

    export_model(Made(sampled), tmp_path / "model.pt2")
    assert_agrees(tmp_path / "model.pt2", Made(sampled), moments, noise)


def test_sums_into_repeated_indices_need_no_scatter_that_races(tmp_path, moments):
    def counts(graph):
        ones, (lane, actor) = torch.ones_like(graph.lane_to_actor[0]).float(), graph.lane_to_actor
        table = torch.zeros(3, 16).index_put((lane % 3, actor % 16 - 16), ones, accumulate=True)
        return table.index_add(0, actor % 3, ones[:, None].expand(-1, 16)).T

    export_model(Made(counts), tmp_path / "model.onnx")
    assert_agrees(tmp_path / "model.onnx", Made(counts), moments)
    import onnx

    assert "ScatterND" not in {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda graph: sum(row.sum() for row in graph.actor_size), "cannot trace it"),
        (lambda graph: 1 if graph.lane_position.size(0) > 5000 else 2, "lane_position is longer than 5000"),
        (lambda graph: 1 if graph.lane_position.size(0) > 0 else 2, "wrong on an empty scene"),
        (lambda graph: graph.lane_position.max(), "fails on an empty scene"),
        (lambda graph: torch.randint(9, ()), "draws noise other than by torch.randn"),
    ],
)
def test_a_model_that_would_be_exported_wrongly_is_refused(tmp_path, function, cause):
    with pytest.raises(InputError, match=f"^Made cannot be exported: .*{cause}") as refusal:
        export_model(Made(function), tmp_path / "model.onnx")
    assert len(str(refusal.value)) < 600 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (
            lambda graph: to_dense_batch(graph.actor_size, graph.actor_batch)[0].sum(),
            "to_dense_batch .* max_num_nodes: .* batch_size: ",
        ),
        (
            lambda graph: global_mean_pool(graph.actor_size, graph.actor_batch).sum(),
            "global_mean_pool .* size: ",
        ),
        (
            lambda graph: 1 if graph.ego_motion.sum() > 0 else 2,
            r"1 if graph.ego_motion.sum\(\) > 0.*torch.where",
        ),
    ],
)
def test_a_call_that_needs_a_tensors_values_is_named_with_the_way_round(tmp_path, function, named):
    with pytest.raises(InputError, match=rf"line \d+ of test_export.py, .*{named}"):
        export_model(Made(function), tmp_path / "model.pt2")


@pytest.mark.parametrize("suffix", ["pt2", "onnx"])
def test_the_way_round_exports(tmp_path, moments, suffix):
    def pooled(graph):
        sizes, samples = graph.actor_size, graph.num_graphs
        dense, _ = to_dense_batch(sizes, graph.actor_batch, batch_size=samples, max_num_nodes=8)
        return (dense.mean(dim=1) + global_mean_pool(sizes, graph.actor_batch, size=samples))[:, :1, None]

    export_model(Made(pooled), tmp_path / f"model.{suffix}")
    assert_agrees(tmp_path / f"model.{suffix}", Made(pooled), moments)


def test_a_network_that_reads_its_labels_gets_blank_ones_as_when_it_drives(tmp_path, moments):
    def peeking(graph):
        return graph.target + graph.actor_future.sum() + graph.actor_future_valid.size(0)

    export_model(Made(peeking), tmp_path / "model.pt2")
    blind = Made(lambda graph: graph.actor_position.size(0))
    inputs = assert_agrees(tmp_path / "model.pt2", blind, moments)["inputs"]
    assert not [name for name in inputs if "target" in name or "future" in name]


def test_the_missing_extra_is_named(cli, checkpoint, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    status, printed = cli("export", f"checkpoint={checkpoint}", "to=model.onnx")
    assert status == 2 and 'pip install ".[onnx]"' in printed
