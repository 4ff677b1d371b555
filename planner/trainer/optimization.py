"""The optimiser's step: accumulation, clipping and loss scaling, with no wait for the device."""

import io
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from planner.support.checkpoint_file import lazy_weights
from planner.support.errors import InputError, some_of
from planner.support.validation import require
from planner.trainer.config import TrainerConfig
from planner.trainer.distributed import ProcessGroup
from planner.trainer.muon import Muon
from planner.trainer.optimizers import make_optimizer, own_method
from planner.trainer.runtime import precision_on

OWN_OPTIMIZER = "custom optimiser"

_ALIGNMENT = 16  # elements; fused kernels are fastest on aligned tensors
_NOT_LEARNT = ("params", "param_names", "lr", "betas", "momentum")  # of a group's entries
_FIRST_LOSS_SCALE = 2.0**16
_LOSS_SCALE_GROWTH_STEPS = 2000


class StepStatus(NamedTuple):
    """How a step went, as scalars on the device."""

    skipped: Tensor
    culprit: Tensor  # this process's own loss or gradient was non-finite
    rescaled: Tensor  # fp16 could still lower its loss scale, so a skip is routine
    grad_norm: Tensor


class OptimizerStep:
    """Accumulates gradients weighted by samples, sums them over processes, and applies them if finite.

    All gradients are views of one buffer, exchanged in one message after the backward passes. So a
    process may run any number of batches in a step, even none, and may leave parameters unused.
    """

    def __init__(self, model: nn.Module, config: TrainerConfig, group: ProcessGroup) -> None:
        self.config, self.group = config, group
        if lazy := lazy_weights(model):
            raise InputError(
                f"The model has lazy layers that were never called ({some_of(lazy, 3)}). "
                "Give them their sizes, or run a batch through them before training."
            )
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.gradient, self._views = _gradient_buffer(self.parameters)
        self.optimizer = make_optimizer(model, config.optimizer)
        if isinstance(self.optimizer, Muon) and _has_bf16(group.device, config):
            self.optimizer.dtype = torch.bfloat16
        self._own_method = own_method(model)
        self._has_stepped = False
        groups, names = self.optimizer.param_groups, {each: name for name, each in model.named_parameters()}
        self._names = [names[each] for settings in groups for each in settings["params"]]
        self._as_built = [deepcopy(_entries(settings)) for settings in groups]
        self.peak_lr = max(float(settings["lr"]) for settings in groups)
        self._lr_shares = [float(settings["lr"]) / (self.peak_lr or 1) for settings in groups]
        if config.schedule.name == "one_cycle" and config.schedule.momentum_range:
            has_momentum = all(settings.keys() & {"betas", "momentum"} for settings in groups)
            cause = f"{type(self.optimizer).__name__} has neither momentum nor betas"
            require(
                has_momentum, "trainer.schedule.momentum_range", list(config.schedule.momentum_range), cause
            )
        self.loss_scale = torch.tensor(
            _FIRST_LOSS_SCALE if config.precision == "fp16" else 1.0, device=group.device
        )
        self.good_steps = torch.zeros((), dtype=torch.int64, device=group.device)
        self._model = model
        saved = model.state_dict().keys()
        self._buffer_names = [name for name, _ in model.named_buffers() if name in saved]
        self._buffers_before: list[Tensor] = []

    def describe(self) -> dict[str, str]:
        """What the model chose, which the saved state depends on."""
        chosen = (
            f"{type(self.optimizer).__name__} with {len(self._lr_shares)} group(s) from {self._own_method}()"
        )
        return {OWN_OPTIMIZER: chosen} if self._own_method else {}

    def start_step(self) -> None:
        self.gradient.zero_()
        for parameter in self.parameters:
            parameter.grad = None
        self._buffers_before = [buffer.clone() for buffer in self._buffers()]

    def backward(self, loss: Tensor, size: int) -> None:
        loss = loss.reshape(())
        (loss * (self.loss_scale * (size / self.config.batch_size))).backward()
        # A non-finite loss can have a finite gradient. Zero times it is NaN, which then reaches all ranks.
        self.gradient[0] += loss.detach() * 0
        # Autograd would add to the buffer with a kernel for each parameter.
        views, gradients = [], []
        for parameter, view in zip(self.parameters, self._views, strict=True):
            if parameter.grad is not None:
                views.append(view)
                gradients.append(parameter.grad)
                parameter.grad = None
        if views:
            torch._foreach_add_(views, gradients)

    @torch.no_grad()
    def finish_step(self, samples: int, lr: float, momentum: float | None) -> StepStatus:
        """Apply the mean gradient of the `samples` that all processes ran. `lr` is the fastest group's."""
        gradient, config = self.gradient, self.config
        culprit = ~torch.linalg.vector_norm(gradient).isfinite() if self.group.size > 1 else None
        self.group.all_reduce(gradient)
        gradient *= (config.batch_size / samples) / self.loss_scale
        norm = torch.linalg.vector_norm(gradient)
        skipped = ~norm.isfinite()
        if config.clip_grad_norm:
            gradient *= (config.clip_grad_norm / (norm + 1e-6)).clamp(max=1)
        if config.clip_grad_value:
            gradient.clamp_(-config.clip_grad_value, config.clip_grad_value)

        for parameter, view in zip(self.parameters, self._views, strict=True):
            parameter.grad = view
        self._set_rates(lr, momentum)
        if self._own_method != "make_optimizer":
            # Ours are fused: they read this flag on the device, and change nothing when it is set.
            self.optimizer.found_inf = skipped.float()  # type: ignore[attr-defined]
            self.optimizer.step()
        elif not skipped:  # waits for the device
            self.optimizer.step()
            if not self._has_stepped:
                self.state_dict()  # so that a state that cannot be stored shows at once
            self._has_stepped = True

        # The forward pass has already written to running statistics.
        buffers = self._buffers()
        for buffer, before in zip(buffers, self._buffers_before, strict=True):
            buffer.copy_(torch.where(skipped, before, buffer))
        self.group.broadcast_tensors(buffers)

        rescaled = self.loss_scale > 1
        if config.precision == "fp16":
            self._adapt_loss_scale(skipped)
        return StepStatus(skipped, skipped if culprit is None else culprit, rescaled, norm)

    def _set_rates(self, lr: float, momentum: float | None) -> None:
        for settings, share in zip(self.optimizer.param_groups, self._lr_shares, strict=True):
            settings["lr"] = lr * share
            if momentum is not None and "betas" in settings:
                settings["betas"] = momentum, *settings["betas"][1:]
            elif momentum is not None:
                settings["momentum"] = momentum

    def _buffers(self) -> list[Tensor]:
        return [self._model.get_buffer(name) for name in self._buffer_names]

    def _adapt_loss_scale(self, skipped: Tensor) -> None:
        self.good_steps = torch.where(skipped, 0, self.good_steps + 1)
        grow = self.good_steps % _LOSS_SCALE_GROWTH_STEPS == 0
        factor = torch.where(skipped, 0.5, torch.where(grow, 2.0, 1.0))
        self.loss_scale = (self.loss_scale * factor).clamp(1, 2.0**32)

    def state_dict(self) -> dict[str, Any]:
        whole = self.optimizer.state_dict()
        if self._own_method == "make_optimizer":
            _require_loadable(whole, type(self.optimizer).__name__)
        return {
            "optimizer": whole["state"],
            "names": self._names,
            # Some optimisers keep a step count or an estimate in their groups, or beside them.
            "groups": list(map(_learnt, whole["param_groups"], self._as_built)),
            "other": {key: value for key, value in whole.items() if key not in ("state", "param_groups")},
            "loss_scale": self.loss_scale if self.config.precision == "fp16" else None,
            "good_steps": self.good_steps,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what was learnt. Settings such as weight decay come from today's config."""
        groups = self.optimizer.state_dict()["param_groups"]
        for settings, learnt in zip(groups, state.get("groups", ()), strict=False):
            settings.update(learnt)
        # By name, since a model that builds its groups from sets orders them anew in each process.
        places = {name: place for place, name in enumerate(self._names)}
        moved = {before: places.get(name) for before, name in enumerate(state.get("names", self._names))}
        by_place = {moved.get(key, key): value for key, value in state["optimizer"].items()}
        self.optimizer.load_state_dict({**state.get("other", {}), "state": by_place, "param_groups": groups})
        if self.config.precision == "fp16" and state["loss_scale"] is not None:
            self.loss_scale.copy_(state["loss_scale"])
            self.good_steps.copy_(state["good_steps"])


def _require_loadable(state: dict[str, Any], optimizer: str) -> None:
    """Loading runs no code, so one foreign object would make the whole checkpoint unreadable."""
    torch.save(state, data := io.BytesIO())
    data.seek(0)
    if foreign := torch.serialization.get_unsafe_globals_in_checkpoint(data):
        raise InputError(
            f"{optimizer} keeps {some_of(sorted(foreign), 3)} in its state, "
            "but a checkpoint holds only tensors and Python's plain values."
        )


def _entries(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in _NOT_LEARNT}


def _learnt(settings: dict[str, Any], as_built: dict[str, Any]) -> dict[str, Any]:
    """The entries of a group that the optimiser itself may have changed."""
    return {
        key: value
        for key, value in _entries(settings).items()
        if key not in as_built or isinstance(value, Tensor) or repr(value) != repr(as_built[key])
    }


def _gradient_buffer(parameters: list[nn.Parameter]) -> tuple[Tensor, list[Tensor]]:
    dtypes = {parameter.dtype for parameter in parameters}
    if dtypes not in ({torch.float32}, {torch.float64}):
        found = ", ".join(sorted(map(str, dtypes))) or "none"
        raise InputError(
            f"The model's trainable parameters must be all float32 or all float64, but it has {found}. "
            "For half precision, set trainer.precision."
        )
    lengths = [-(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT for parameter in parameters]
    buffer = parameters[0].new_zeros(sum(lengths))
    views = [  # detached, or the compiler would trace each through the buffer
        part.as_strided(parameter.shape, torch.empty_like(parameter, device="meta").stride()).detach()
        for parameter, part in zip(parameters, buffer.split(lengths), strict=True)
    ]
    return buffer, views


def _has_bf16(device: torch.device, config: TrainerConfig) -> bool:
    """Muon needs no more precision than that, and in float32 it takes a third of a small model's step on a CPU."""
    return precision_on(device.type, "auto" if device.type == "cpu" else config.precision) == "bf16"
