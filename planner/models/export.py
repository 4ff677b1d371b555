"""A network as a file that runs without this package, on batches of any size."""

import copy
import io
import json
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.fx.experimental._config as shape_config
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from planner.models import onnx_file
from planner.models.batch import LABELS, SceneGraph, collate
from planner.models.example_scenes import Size, example_sample
from planner.models.export_errors import explained
from planner.models.model import Model, Prediction, predict
from planner.models.noise import Noise
from planner.support.files import atomic_write
from planner.support.randomness import DrewNoise, separate_randomness, without_noise

Tensors = dict[str, Tensor]

_TOLERANCE = 1e-3  # far above float32's rounding of a plan 100 m long, and far below what a wrong graph gives
_EMPTY = Size(0, 0, 0)
_TRACED = (Size(9, 2, 3), Size(4, 3, 2), Size(6, 1, 4))
_CHECKED = {
    "larger scenes": (Size(40, 4, 5), _EMPTY, Size(17, 2, 4), Size(0, 2, 2), Size(5, 0, 0)),
    "a small scene": (Size(1, 1, 1),),
    "an empty scene": (_EMPTY,),
}


def export_model(model: Model, path: Path) -> float:
    """Writes a .onnx or .pt2 file, and returns how far it was from the model on scenes of other sizes."""
    is_onnx = path.suffix == ".onnx"
    if is_onnx:
        onnx_file.require_packages()
    with _quiet(), _without_fast_path(), separate_randomness(0):
        batches, expected = {}, {}
        for scenes, sizes in ({"generated scenes": _TRACED} | _CHECKED).items():
            with explained(model, f"it fails on {scenes}"), torch.no_grad():
                batches[scenes] = collate(
                    [example_sample(model.features, size) for size in sizes], model.features
                )
                for name in set(LABELS) & set(batches[scenes].keys()):
                    batches[scenes][name] = torch.zeros_like(batches[scenes][name])
                expected[scenes], noise = _run_and_keep_noise(model, batches[scenes])
                batches[scenes].update(noise)
        with explained(model, "PyTorch cannot trace it for all sizes"):
            network = _Network(model, list(batches.values()))
            program = _trace(network, list(batches.values()))
        inputs, outputs = network.inputs, list(expected[scenes])
        metadata = {"features": model.features.settings(), "inputs": inputs, "outputs": outputs}
        if noise:
            metadata["noise"] = {
                name: _shape(name, list(batches.values())) for name in inputs if name in noise
            }
        texts = {key: json.dumps(value) for key, value in metadata.items()}
        with explained(model, f"it has no {path.suffix} form"):
            content = onnx_file.dump(program, inputs, outputs, texts) if is_onnx else _dump(program, texts)
            run = onnx_file.load(content) if is_onnx else _load(content)
        largest = 0.0
        for scenes, batch in batches.items():
            with explained(model, f"the file would be wrong on {scenes}"), torch.no_grad():
                found = run({name: batch[name] for name in inputs})
                largest = max(largest, _difference(found, expected[scenes]))
    with atomic_write(path) as file:
        file.write(content)
    return largest


def _run_and_keep_noise(model: Model, batch: SceneGraph) -> tuple[Tensors, Tensors]:
    """The model's outputs, and the noise that gives them."""
    noise: Tensors = {}

    def run() -> Tensors:
        with Noise(noise):
            return _named(predict(model, copy.copy(batch)))

    run()
    if taken := noise.keys() & batch.keys():
        raise ValueError(f"its features need another name than {min(taken)}, which its noise has")
    try:
        return without_noise(run), noise
    except DrewNoise:
        raise ValueError("it draws noise other than by torch.randn, rand, randn_like or rand_like") from None


def _call(model: Model, batch: SceneGraph) -> Prediction:
    """With the noise that the batch holds."""
    with Noise(batch.to_dict()):
        return Prediction.of(model(batch))


class _Network(nn.Module):
    """A model with named tensors coming out, and with those that it reads going in. Its labels are blank."""

    def __init__(self, model: Model, batches: Sequence[SceneGraph]) -> None:
        super().__init__()
        self.model, example = model, batches[0].to_dict()
        read = _arrays_read(model, _counted(example, lambda _: len(_TRACED)))
        # A batch counts its samples by the target, which a deployed network must not be asked for.
        sizers = {name: _sizer(name, batches, read) for name in LABELS if name in (*read, "target")}

        def unlabelled(arrays: Tensors) -> SceneGraph:
            for name in sizers.keys() & read:
                (sizer, axes), label = sizers[name], example[name]
                shape = *arrays[sizer].shape[:axes], *label.shape[axes:]
                arrays[name] = torch.zeros(shape, dtype=label.dtype)
            return _counted(arrays, lambda batch: batch[sizers["target"][0]].size(0))

        def forward(**inputs: Tensor) -> Tensors:
            return _named(_call(self.model, unlabelled(example | inputs)))

        needed = {
            *_arrays_read(model, unlabelled(dict(example))),
            *(sizers[name][0] for name in sizers.keys() & read),
        }
        self.inputs = sorted(needed - (sizers.keys() - {sizer for sizer, _ in sizers.values()}))
        # The exporter matches variable axes to arguments by the signature.
        parameters = [Parameter(name, Parameter.KEYWORD_ONLY) for name in self.inputs]
        vars(forward)["__signature__"], self.forward = Signature(parameters), forward


def _sizer(label: str, batches: Sequence[SceneGraph], read: Sequence[str]) -> tuple[str, int]:
    """An array that shares a label's variable axes, at best one that the model reads anyway, and their count."""
    axes = max(_variable_axes(label, batches), default=0) + 1
    others = (name for name in (*read, *sorted(batches[0].keys())) if name not in LABELS)
    alike = (
        name for name in others if all(one[name].shape[:axes] == one[label].shape[:axes] for one in batches)
    )
    return next(alike, label), axes


def _variable_axes(name: str, batches: Sequence[SceneGraph]) -> list[int]:
    lengths = zip(*(batch[name].shape for batch in batches), strict=True)
    return [axis for axis, seen in enumerate(lengths) if len(set(seen)) > 1]


def _shape(name: str, batches: Sequence[SceneGraph]) -> list[int | None]:
    variable = _variable_axes(name, batches)
    return [None if axis in variable else length for axis, length in enumerate(batches[0][name].shape)]


def _counted(arrays: Tensors, count: Callable[[SceneGraph], int]) -> SceneGraph:
    return type("SceneGraph", (SceneGraph,), {"num_graphs": property(count)})(**arrays)


def _named(prediction: Prediction) -> Tensors:
    parts = {name: part for name, part in prediction._asdict().items() if part is not None}
    extras = parts.pop("extras", {})
    if taken := extras.keys() & parts.keys():
        raise ValueError(f"its extras need other names than {', '.join(sorted(taken))}")
    return parts | extras


class _Reads(TorchFunctionMode):
    """Notes every tensor that an operation is given."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.ids.update(map(id, tree_leaves((args, kwargs))))
        return func(*args, **(kwargs or {}))


def _arrays_read(model: Model, batch: SceneGraph) -> list[str]:
    arrays = batch.to_dict()
    with torch.no_grad(), _Reads() as reads:
        _call(model, batch)
    return sorted(name for name, value in arrays.items() if id(value) in reads.ids)


def _trace(network: _Network, batches: Sequence[SceneGraph]) -> ExportedProgram:
    """On the first batch. An axis is variable if its length differs among the batches."""
    names = network.inputs
    inputs = {name: batches[0][name].clone() for name in names}
    shapes = {name: dict.fromkeys(_variable_axes(name, batches), Dim.DYNAMIC) for name in names}
    # Otherwise every length is taken to be 2 or more.
    any_length = shape_config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
    with any_length, _variable_len(network.model):
        program = torch.export.export(network, (), inputs, dynamic_shapes=shapes, strict=False)
    # ONNX would keep one side of such a branch, and forget the condition.
    for name, node in zip(names, _input_nodes(program), strict=True):
        for length in node.meta["val"].shape:
            bounds = (
                program.range_constraints.get(length.node.expr) if isinstance(length, torch.SymInt) else None
            )
            if bounds is not None and bounds.upper < 2**31 - 2:
                raise ValueError(f"its code takes another branch when {name} is longer than {bounds.upper}")
    return program


def _input_nodes(program: ExportedProgram) -> list[torch.fx.Node]:
    return [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]


def _dump(program: ExportedProgram, metadata: Mapping[str, str]) -> bytes:
    # With examples, loading would add guards against a length of 1, which attention's strides leave behind.
    content, program.example_inputs = io.BytesIO(), None
    torch.export.save(program, content, extra_files=dict(metadata))
    return content.getvalue()


def _load(content: bytes) -> Callable[[Tensors], Tensors]:
    module = torch.export.load(io.BytesIO(content)).module()
    return lambda inputs: module(**inputs)


def _difference(found: Tensors, expected: Tensors) -> float:
    largest = 0.0
    for name, value in expected.items():
        if found[name].shape != value.shape:
            raise ValueError(f"{name} has the shape {list(found[name].shape)}, not {list(value.shape)}")
        ours, theirs = value.double(), found[name].double()
        same = (ours == theirs) | (ours.isnan() & theirs.isnan())
        gaps = (ours - theirs).abs().masked_fill(same, 0).numpy()
        if not (gaps <= _TOLERANCE * np.maximum(1, ours.nan_to_num(0, 0, 0).abs().numpy() / 100)).all():
            raise ValueError(f"{name} is off by {gaps.max():.2g}")
        largest = max(largest, float(gaps.max(initial=0)))
    return largest


@contextmanager
def _variable_len(model: Model) -> Iterator[None]:
    """Python's `len` must give a plain number, which a trace would keep. The model's files get one that need not."""
    names = {kind.__module__ for layer in model.modules() for kind in type(layer).__mro__}
    files = [vars(sys.modules[name]) for name in names & sys.modules.keys() if not name.startswith("torch.")]
    files = [file for file in files if "len" not in file]
    for file in files:
        file["len"] = lambda value: value.size(0) if isinstance(value, Tensor) else len(value)
    try:
        yield
    finally:
        for file in files:
            del file["len"]


@contextmanager
def _without_fast_path() -> Iterator[None]:
    """That of nn.Transformer's layers looks into the padding mask, which a trace cannot do."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn of their own insides, and print whole graphs when they fail."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
