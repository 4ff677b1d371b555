"""Reading the weights of a Lightning checkpoint without running its pickle.

Every class or function that the pickle names is replaced by a stand-in that only remembers its arguments.
"""

import io
import math
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from planner.support.errors import InputError

_STORAGE_TYPES = {
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.DoubleStorage": torch.float64,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}


class _Inert(dict):
    """Takes whatever a pickle does to an object. As a dict, it also serves for OrderedDict."""

    name: str
    arguments: tuple

    def __new__(cls, *arguments: Any, **_: Any) -> "_Inert":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def _ignore(self, *arguments: Any, **keywords: Any) -> None:
        pass

    __init__ = __setstate__ = __call__ = append = extend = add = _ignore
    __hash__ = object.__hash__  # type: ignore[assignment]


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("Inert", (_Inert,), {"name": f"{module}.{name}"})

    def persistent_load(self, reference: Any) -> Any:
        return reference


def lightning_weights(path: Path) -> dict[str, torch.Tensor] | None:
    """The `state_dict` of a Lightning checkpoint as float32, or None if the file is anything else."""
    try:
        archive = zipfile.ZipFile(path)
    except Exception:  # corrupt bytes surface as many types
        return None
    with archive:
        try:
            folder, content = _unpickled(archive)
            described = dict(content["state_dict"])
        except Exception:
            return None
        weights = {}
        for name, tensor in described.items():
            try:
                weights[str(name)] = _tensor(archive, folder, tensor)
            except Exception as error:
                raise InputError(f"{path}: its weight {name} is damaged, or no tensor ({error}).") from error
        return weights


def lightning_entry(path: Path, key: str) -> dict[str, Any]:
    """A table of plain values in a Lightning checkpoint; empty if there is none."""
    with zipfile.ZipFile(path) as archive:
        return dict(_unpickled(archive)[1].get(key, {}))


def _unpickled(archive: zipfile.ZipFile) -> tuple[str, Any]:
    """The folder of the tensors' data, and all else."""
    (index,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
    return index.removesuffix(".pkl"), _InertUnpickler(io.BytesIO(archive.read(index))).load()


def _tensor(archive: zipfile.ZipFile, folder: str, described: _Inert) -> torch.Tensor:
    if described.name == "torch._utils._rebuild_parameter":
        described = described.arguments[0]
    (_, kind, key, *_), offset, shape, stride, *_ = described.arguments
    storage = torch.frombuffer(bytearray(archive.read(f"{folder}/{key}")), dtype=_STORAGE_TYPES[kind.name])
    if math.prod(shape) > len(storage):
        raise ValueError("it is larger than its data")
    return storage.as_strided(shape, stride, offset).float()
