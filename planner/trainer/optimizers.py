"""The built-in optimisers, and the groups of parameters that they train."""

from typing import Any, assert_never

import torch
from torch import nn

from planner.trainer.config import OptimizerConfig
from planner.trainer.muon import Muon

_TABLES_AND_NORMS = (nn.Embedding, nn.EmbeddingBag, nn.LayerNorm, nn.RMSNorm)
_WITH_SEVERAL_WEIGHTS = (nn.MultiheadAttention, nn.RNNBase, nn.RNNCellBase)


def make_optimizer(model: nn.Module, config: OptimizerConfig) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = [{"params": [each for each in model.parameters() if each.requires_grad]}]
    if config.matrices_only:
        matrices = _weight_matrices(model)
        groups = [part for group in groups for part in _split(group, matrices) if part["params"]]
    return _built_in(groups, config)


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


def _built_in(groups: list[dict[str, Any]], config: OptimizerConfig) -> torch.optim.Optimizer:
    common: dict[str, Any] = {"lr": config.lr, "weight_decay": config.weight_decay, "fused": True}
    adam = common | {"betas": (float(config.betas[0]), float(config.betas[1])), "eps": config.eps}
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
