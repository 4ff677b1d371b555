"""Which optimiser trains which parameters: ours, ours with the model's groups, or the model's own."""

import inspect
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, assert_never

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from planner.support.errors import InputError, some_of
from planner.support.validation import NonNegative, check
from planner.trainer.config import OptimizerConfig
from planner.trainer.muon import Muon

_GROUP_KEYS = ("params", "lr", "weight_decay", "name")
_TABLES_AND_NORMS = (nn.Embedding, nn.EmbeddingBag, nn.LayerNorm, nn.RMSNorm)
_WITH_SEVERAL_WEIGHTS = (nn.MultiheadAttention, nn.RNNBase, nn.RNNCellBase)


def own_method(model: nn.Module) -> str | None:
    """The method by which the model has a say in its optimiser, if any."""
    methods = ("make_optimizer", "parameter_groups")
    return next((name for name in methods if callable(getattr(model, name, None))), None)


def make_optimizer(model: nn.Module, config: OptimizerConfig) -> Optimizer:
    method = own_method(model)
    owner = f"{type(model).__name__}.{method}()"
    if method == "make_optimizer":
        return _own_optimizer(model, config, owner)
    groups = _own_groups(model, owner) if method else [{"params": list(model.parameters())}]
    groups = [
        group | {"params": [each for each in group["params"] if each.requires_grad]} for group in groups
    ]
    if config.matrices_only:
        matrices = _weight_matrices(model)
        groups = [part for group in groups for part in _split(group, matrices)]
    return _built_in([group for group in groups if group["params"]], config)


def _own_optimizer(model: Any, config: OptimizerConfig, owner: str) -> Optimizer:
    optimizer = model.make_optimizer(config)
    if not isinstance(optimizer, Optimizer):
        raise InputError(f"{owner} must return a torch.optim.Optimizer, not {type(optimizer).__name__}.")
    try:
        inspect.signature(optimizer.step).bind()
    except TypeError as error:
        raise InputError(f"{owner}: the trainer calls step() with no arguments ({error}).") from error
    for group in optimizer.param_groups:
        lr = group.get("lr")
        check(NonNegative, f"{owner}: lr", lr.item() if isinstance(lr, Tensor) else lr)
    _require_each_once(model, optimizer.param_groups, owner)
    return optimizer


def _own_groups(model: Any, owner: str) -> list[dict[str, Any]]:
    given = model.parameter_groups()
    groups = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(group, Mapping) and "params" in group for group in groups):
        raise InputError(
            f'{owner} must return a list of dictionaries, such as [{{"params": ..., "lr": 1e-4}}].'
        )
    for index, group in enumerate(groups):
        if unknown := [str(key) for key in group if key not in _GROUP_KEYS]:
            raise InputError(
                f"{owner}: a group's keys are {', '.join(_GROUP_KEYS)}, not {some_of(unknown, 5)}."
            )
        for key in group.keys() & {"lr", "weight_decay"}:
            check(NonNegative, f"{owner}: {key}", group[key])
        params = group["params"]
        is_several = isinstance(params, Iterable) and not isinstance(params, Tensor)
        groups[index] = {**group, "params": list(params) if is_several else [params]}
    _require_each_once(model, groups, owner)
    return groups


def _require_each_once(model: nn.Module, groups: list[dict[str, Any]], owner: str) -> None:
    given = [each for group in groups for each in group["params"]]
    counts, own = Counter(map(id, given)), set(map(id, model.parameters()))
    if foreign := [type(each).__name__ for each in given if id(each) not in own]:
        raise InputError(f"{owner}: a group holds a {foreign[0]} that is none of the model's parameters.")
    if repeated := [name for name, each in model.named_parameters() if counts[id(each)] > 1]:
        raise InputError(f"{owner} gives {some_of(repeated, 5)} more than once.")
    if left := [
        name for name, each in model.named_parameters() if each.requires_grad and not counts[id(each)]
    ]:
        raise InputError(
            f"{owner} leaves {some_of(left, 5)} in no group. Add them, or freeze them with requires_grad_(False)."
        )


def _weight_matrices(model: nn.Module) -> set[nn.Parameter]:
    """The layers' matrices and kernels. One that is tied to an embedding table counts as the table."""
    matrices, others = set[nn.Parameter](), set[nn.Parameter]()
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            is_weight = "weight" in name if isinstance(module, _WITH_SEVERAL_WEIGHTS) else name == "weight"
            is_matrix = is_weight and parameter.dim() > 1 and not isinstance(module, _TABLES_AND_NORMS)
            (matrices if is_matrix else others).add(parameter)
    return matrices - others


def _split(group: dict[str, Any], matrices: set[nn.Parameter]) -> list[dict[str, Any]]:
    others = [each for each in group["params"] if each not in matrices]
    return [
        group | {"params": [each for each in group["params"] if each in matrices]},
        group | {"params": others, "weight_decay": 0.0, "muon": False},
    ]


def _built_in(groups: list[dict[str, Any]], config: OptimizerConfig) -> Optimizer:
    common: dict[str, Any] = {"lr": config.lr, "weight_decay": config.weight_decay, "fused": True}
    adam: dict[str, Any] = common | {
        "betas": (float(config.betas[0]), float(config.betas[1])),
        "eps": config.eps,
    }
    match config.name:
        case "adam":
            return torch.optim.Adam(groups, **adam)
        case "adamw":
            return torch.optim.AdamW(groups, **adam)
        case "muon":
            return Muon(groups, config.momentum, **adam)
        case "sgd":
            sgd = torch.optim.SGD(groups, momentum=config.momentum, nesterov=config.nesterov, **common)
            # If its first step were skipped, fused SGD would go on with uninitialised momentum.
            for parameter in (each for group in sgd.param_groups for each in group["params"]):
                sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
            return sgd
        case _:
            assert_never(config.name)
