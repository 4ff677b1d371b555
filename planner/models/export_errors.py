"""Why a model cannot be exported, in one line. The exporters' own errors run to pages."""

import inspect
import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from planner.models import noise
from planner.support.errors import InputError, describe

_LIBRARIES = {"torch", "torch_geometric", "sympy", *sys.stdlib_module_names}
_GROUPS = "the number of groups, such as graph.num_graphs"
_SIZES = {  # what PyTorch Geometric takes from an index's values, unless it is told
    "batch_size": "graph.num_graphs",
    "max_num_nodes": "the most nodes that a sample can have",
    "size": _GROUPS,
    "dim_size": _GROUPS,
    "num_nodes": _GROUPS,
}


@contextmanager
def explained(model: object, problem: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        text = isinstance(cause, GuardOnDataDependentSymNode) and _value_dependent_call(cause)
        text = text or " ".join(describe(cause).strip().split("\n\n")[0].split())[:400].removeprefix(
            "ValueError: "
        )
        raise InputError(
            f"{type(model).__name__} cannot be exported: {problem} ({text}). "
            "docs/export.md says what a model must avoid."
        ) from error


def _value_dependent_call(error: BaseException) -> str | None:
    """The model's line at which the trace needed a tensor's values, and the way round."""
    # Every operator passes through the mode that supplies the noise.
    calls = [call for call in traceback.walk_tb(error.__traceback__) if call[0].f_globals is not vars(noise)]
    own = [at for at, (frame, _) in enumerate(calls) if _package(frame) not in _LIBRARIES]
    if not own or calls[own[-1]][0].f_globals["__name__"].startswith("planner.models.export"):
        return None
    (frame, line), *inner = calls[own[-1] :]
    place = f"line {line} of {Path(frame.f_code.co_filename).name}"
    for called in (each for each, _ in inner if _package(each) == "torch_geometric"):
        arguments = inspect.getargvalues(called)
        if unset := [name for name in arguments.args if name in _SIZES and arguments.locals[name] is None]:
            needs = ", and ".join(f"{name}: {_SIZES[name]}" for name in unset)
            return f"at {place}, {called.f_code.co_qualname} takes a size from a tensor's values. Give it {needs}"
    code = linecache.getline(frame.f_code.co_filename, line).strip()[:120]
    return f"{place}, `{code}`, depends on a tensor's values. Use torch.where, masks and sizes of tensors"


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "torch")).partition(".")[0]
