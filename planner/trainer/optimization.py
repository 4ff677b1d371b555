"""The optimiser's step: accumulation, clipping and loss scaling, with no wait for the device."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from planner.support.errors import InputError
from planner.trainer.config import TrainerConfig
from planner.trainer.distributed import ProcessGroup
from planner.trainer.optimizers import make_optimizer

_ALIGNMENT = 16  # elements; fused kernels are fastest on aligned tensors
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
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.gradient, self._views = _gradient_buffer(self.parameters)
        self.optimizer = make_optimizer(model, config.optimizer)
        self.loss_scale = torch.tensor(
            _FIRST_LOSS_SCALE if config.precision == "fp16" else 1.0, device=group.device
        )
        self.good_steps = torch.zeros((), dtype=torch.int64, device=group.device)
        self._model = model
        saved = model.state_dict().keys()
        self._buffer_names = [name for name, _ in model.named_buffers() if name in saved]
        self._buffers_before: list[Tensor] = []

    def start_step(self) -> None:
        self.gradient.zero_()
        for parameter, view in zip(self.parameters, self._views, strict=True):
            parameter.grad = view
        self._buffers_before = [buffer.clone() for buffer in self._buffers()]

    def backward(self, loss: Tensor, size: int) -> None:
        loss = loss.reshape(())
        (loss * (self.loss_scale * (size / self.config.batch_size))).backward()
        # A non-finite loss can have a finite gradient. Zero times it is NaN, which then reaches all ranks.
        self.gradient[0] += loss.detach() * 0

    @torch.no_grad()
    def finish_step(self, samples: int, lr: float, momentum: float | None) -> StepStatus:
        """Apply the mean gradient of the `samples` that all processes ran."""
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

        for settings in self.optimizer.param_groups:
            settings["lr"] = lr
            if momentum is not None and "betas" in settings:
                settings["betas"] = momentum, settings["betas"][1]
            elif momentum is not None:
                settings["momentum"] = momentum
        # Fused optimisers read this flag on the device, and change nothing when it is set.
        self.optimizer.found_inf = skipped.float()  # type: ignore[attr-defined]
        self.optimizer.step()

        # The forward pass has already written to running statistics.
        buffers = self._buffers()
        for buffer, before in zip(buffers, self._buffers_before, strict=True):
            buffer.copy_(torch.where(skipped, before, buffer))
        self.group.broadcast_tensors(buffers)

        rescaled = self.loss_scale > 1
        if config.precision == "fp16":
            self._adapt_loss_scale(skipped)
        return StepStatus(skipped, skipped if culprit is None else culprit, rescaled, norm)

    def _buffers(self) -> list[Tensor]:
        return [self._model.get_buffer(name) for name in self._buffer_names]

    def _adapt_loss_scale(self, skipped: Tensor) -> None:
        self.good_steps = torch.where(skipped, 0, self.good_steps + 1)
        grow = self.good_steps % _LOSS_SCALE_GROWTH_STEPS == 0
        factor = torch.where(skipped, 0.5, torch.where(grow, 2.0, 1.0))
        self.loss_scale = (self.loss_scale * factor).clamp(1, 2.0**32)

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizer": self.optimizer.state_dict()["state"],
            "loss_scale": self.loss_scale if self.config.precision == "fp16" else None,
            "good_steps": self.good_steps,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what was learnt. Settings such as weight decay come from today's config."""
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state["optimizer"]})
        if self.config.precision == "fp16" and state["loss_scale"] is not None:
            self.loss_scale.copy_(state["loss_scale"])
            self.good_steps.copy_(state["good_steps"])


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
