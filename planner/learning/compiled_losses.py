"""A model and its losses as one compiled graph, of a fixed shape wherever padding changes nothing."""

import logging
from collections.abc import Callable, Iterator
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from planner.models.batch import SceneGraph
from planner.models.model import Model
from planner.models.padding import Padding, shapes_of
from planner.support.errors import describe
from planner.support.randomness import DrewNoise, separate_randomness, without_noise
from planner.trainer import Samples, TrainerConfig
from planner.trainer.loading import to_device
from planner.trainer.runtime import kernel_settings
from planner.trainer.sampling import BatchPlan, draw_epoch, per_sample

Loss = tuple[Tensor, Tensor, list[str]]  # with its terms, and their names
Lose = Callable[[Model, SceneGraph, Tensor], Loss]  # the tensor is each sample's share in the loss
TermsOf = Callable[[Model, SceneGraph], dict[str, Tensor]]  # as their functions give them
Outcome = dict[str, list[Tensor]]

_EXAMPLES = 32
_TRIAL_SAMPLES = 3
_LEAST_FILLED = 1 / 8  # what max_batch_weight cuts off a batch is not worth the whole shape
_JITTER = 0.02  # so that a layer which starts at zero hides nothing

log = logging.getLogger(__name__)


def typical_batches(samples: Samples, config: TrainerConfig) -> Iterator[SceneGraph]:
    """A few samples, and then batches like a training's. They are the same for every rank, seed and resume."""
    indices, seeds = draw_epoch(len(samples), 0, 0, True, per_sample(samples, "weights"))
    yield samples.batch(indices[:_TRIAL_SAMPLES], seeds[:_TRIAL_SAMPLES])
    size = min(config.batch_size, len(samples))
    places = np.resize(np.arange(min(len(samples), _EXAMPLES * size)), _EXAMPLES * size)
    plan = BatchPlan(
        samples=samples,
        indices=indices[places],
        seeds=seeds[places],
        sizes=per_sample(samples, "sizes"),
        step_size=size,
        batch_size=size,
        max_batch_weight=config.max_batch_weight,
        rank=0,
        processes=1,
    )
    for step in range(len(plan)):
        fullest = plan.places(step)[0]
        yield samples.batch(plan.indices[fullest], plan.seeds[fullest])


def compile_losses(
    lose: Lose, terms: TermsOf, model: Model, examples: Iterator[SceneGraph], mode: str | None
) -> Lose:
    """`lose`, compiled. `examples` are as `typical_batches` gives them. A rare batch runs uncompiled."""
    device = next(model.parameters()).device
    few = to_device(next(examples), device)
    shapes = [shapes_of(to_device(batch, torch.device("cpu"))) for batch in examples]
    try:
        padding = Padding(shapes)
        with kernel_settings(TrainerConfig(tf32=False), device):
            _require_no_effect(lose, model, few, padding.for_few(few))
            _require_values_by_sample(model, terms, few)
    except Exception as error:  # an error that is not the padding's comes again at the first step
        log.info("Compiling for batches of any size, as these cannot be padded to one (%s).", describe(error))
        return _for_any_size(lose)
    compiled = torch.compile(lose, dynamic=False, mode=mode)

    def padded(model: Model, batch: SceneGraph, shares: Tensor) -> Loss:
        if not padding.fits(batch) or len(shares) < _LEAST_FILLED * padding.samples:
            return lose(model, batch, shares)
        if mode:
            torch.compiler.cudagraph_mark_step_begin()
        return compiled(model, padding(batch), _with_idle_samples(shares, padding))

    return padded


def _with_idle_samples(shares: Tensor, padding: Padding) -> Tensor:
    return pad(shares, (0, padding.samples - len(shares)))


def _require_no_effect(lose: Lose, model: Model, batch: SceneGraph, padding: Padding) -> None:
    """Batch normalisation, for one, or a loss that is a mean over the batch, would count the padding in."""
    device, padded, altered = batch.target.device, padding(batch), padding(batch)
    for key, value in altered.items():
        if value.is_floating_point() and value.dim():
            value[len(batch[key]) :] *= 0.5
    shares = torch.linspace(1, 2, batch.num_graphs, device=device)
    padded_shares = _with_idle_samples(shares, padding)

    def outcome(batch: SceneGraph, shares: Tensor, training: bool, quiet: bool = False) -> Outcome:
        copy = deepcopy(model).train(training)
        weights = [weight for weight in copy.parameters() if weight.requires_grad]
        with separate_randomness(0):
            for weight in weights:
                weight.data += _JITTER * torch.randn_like(weight)
            loss, terms, _ = without_noise(lose, copy, batch, shares) if quiet else lose(copy, batch, shares)
        found = {"statistics": list(copy.buffers()), "losses": list(terms)}
        if training:
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
            found["gradients"] = [torch.cat([gradient.flatten() for gradient in gradients])]
        return found

    try:
        unpadded = outcome(batch, shares, True, quiet=True)
    except DrewNoise:  # what dropout draws depends on the shapes
        unpadded = {"statistics": outcome(batch, shares, True)["statistics"]}
    in_training = outcome(altered, padded_shares, True)
    for one, other in (
        (outcome(padded, padded_shares, True), in_training),
        (unpadded, in_training),
        (outcome(batch, shares, False), outcome(altered, padded_shares, False)),
    ):
        for name, values in one.items():
            if not all(map(_agree, values, other[name])):
                raise ValueError(f"padding would change the {name}")


def _require_values_by_sample(model: Model, terms: TermsOf, batch: SceneGraph) -> None:
    """One value for the whole batch would count the padding in, even if it is still 0."""
    with separate_randomness(0), torch.no_grad():
        if any(value.dim() == 0 for value in terms(deepcopy(model), batch).values()):
            raise ValueError("padding would change the losses that give one value for a whole batch")


def _agree(one: Tensor, other: Tensor) -> bool:
    one, other = one.double(), other.double()
    return one.equal(other) or bool((one - other).norm() <= 1e-4 * one.norm() + 1e-6)


def _for_any_size(lose: Lose) -> Lose:
    compiled = torch.compile(lose)

    def marked(model: Model, batch: SceneGraph, shares: Tensor) -> Loss:
        counted = [
            (value, batch.__cat_dim__(key, value))
            for key, value in [*batch.items(), ("shares", shares)]
            if isinstance(value, Tensor) and value.dim()
        ]
        if any(value.size(axis) < 2 for value, axis in counted):  # the compiler would start anew for these
            return lose(model, batch, shares)
        for value, axis in counted:
            torch._dynamo.maybe_mark_dynamic(value, axis)
        return compiled(model, batch, shares)

    return marked
