"""Writing and running ONNX files, with the packages of the `onnx` extra."""

import os
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram

from planner.support.errors import InputError

_OPSET = 18  # the first whose scatter takes a maximum


def require_packages() -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports to its makers
    try:
        for name in ("onnx", "onnxscript", "onnxruntime"):
            import_module(name)
    except ImportError as error:
        raise InputError(
            f'to: a .onnx file needs the onnx extra: pip install ".[onnx]" ({error}).'
        ) from error


def dump(
    program: ExportedProgram, inputs: Sequence[str], outputs: Sequence[str], metadata: Mapping[str, str]
) -> bytes:
    from onnxscript import optimizer

    if shared := set(inputs) & set(outputs):
        raise ValueError(f"an input and an output are both named {', '.join(sorted(shared))}")
    converted = torch.onnx.export(
        program, input_names=inputs, output_names=outputs, opset_version=_OPSET, optimize=False, verbose=False
    )
    assert converted is not None
    # The rest of the optimiser would take a third of the time, and a runtime has its own.
    optimizer.inline(converted.model)
    optimizer.fold_constants(converted.model, onnx_shape_inference=True)
    _without_races(converted.model)
    optimizer.remove_unused_nodes(converted.model)
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()  # paths and lines of source code
    converted.model.metadata_props.clear()
    converted.model.metadata_props.update(metadata)
    return bytes(converted.model_proto.SerializeToString())


def _without_races(model: Any) -> None:
    """ONNX Runtime's ScatterND loses updates when its threads meet at one index. Its ScatterElements does not."""
    from onnxscript.rewriter.pattern import RewriteRule

    def found(op: Any, data: Any, indices: Any, updates: Any, reduction: Any) -> Any:
        return op.ScatterND(data, indices, updates, reduction=reduction)

    def replacement(op: Any, data: Any, indices: Any, updates: Any, reduction: Any) -> Any:
        depth, zero = indices.shape[-1], op.Constant(value_int=0)
        row = zero
        for axis in range(depth):
            index = op.Gather(indices, op.Constant(value_ints=[axis]), axis=-1)
            length = op.Shape(data, start=axis, end=axis + 1)
            row = op.Add(op.Mul(row, length), op.Where(op.Less(index, zero), op.Add(index, length), index))
        row, updates = (op.Flatten(value, axis=len(indices.shape) - 1) for value in (row, updates))
        rows = op.ScatterElements(
            op.Flatten(data, axis=depth), op.Expand(row, op.Shape(updates)), updates, reduction=reduction
        )
        return op.Reshape(rows, op.Shape(data), allowzero=1)

    RewriteRule(found, replacement).apply_to_model(model)


def load(content: bytes) -> Callable[[dict[str, Tensor]], dict[str, Tensor]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # errors are raised as well
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        arrays = session.run(names, {name: value.numpy() for name, value in inputs.items()})
        return dict(zip(names, map(torch.from_numpy, arrays), strict=True))

    return run
