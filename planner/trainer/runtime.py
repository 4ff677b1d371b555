"""Process-wide state that decides a run's numbers: random seeds, autocast, determinism and TF32."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch

from planner.trainer.config import TrainerConfig

# NumPy's global generator is legacy, but a task may draw from it.
# ruff: noqa: NPY002

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def seed_generators(*entropy: int) -> None:
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def random_state(device: torch.device) -> dict[str, Any]:
    """The global generators' states, in types that load with `weights_only=True`."""
    kind, keys, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (kind, np.asarray(keys).tolist(), *rest),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
    }


def set_random_state(state: dict[str, Any], device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if device.type == "cuda" and state["cuda"] is not None:
        torch.cuda.set_rng_state(state["cuda"], device)


@contextmanager
def separate_randomness(device: torch.device, *entropy: int) -> Iterator[None]:
    """Seed the global generators for the block, and put them back afterwards."""
    state = random_state(device)
    seed_generators(*entropy)
    try:
        yield
    finally:
        set_random_state(state, device)


def autocast(config: TrainerConfig, device: torch.device) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, _DTYPES.get(config.precision), enabled=config.precision in _DTYPES)


@contextmanager
def kernel_settings(config: TrainerConfig, device: torch.device) -> Iterator[None]:
    """Apply `deterministic` and `tf32` for the block."""
    on_cuda = device.type == "cuda"
    deterministic = not on_cuda if config.deterministic is None else config.deterministic
    with ExitStack() as undo:

        def switch(owner: Any, name: str, value: Any) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        if deterministic and not torch.are_deterministic_algorithms_enabled():
            # Even on the CPU, the gradient of an indexing is otherwise summed in thread order.
            torch.use_deterministic_algorithms(True, warn_only=True)
            undo.callback(torch.use_deterministic_algorithms, False)
            switch(torch.utils.deterministic, "fill_uninitialized_memory", False)
        if on_cuda:
            cudnn: Any = torch.backends.cudnn
            matmul, on_cpu = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
            before, overall = on_cpu.fp32_precision, "highest"
            for owner in (matmul, on_cpu):
                switch(owner, "fp32_precision", owner.fp32_precision)
            # The compiler's autotuning still reads the overall setting, and that raises unless it agrees.
            with suppress(RuntimeError):
                overall = torch.get_float32_matmul_precision()
            undo.callback(torch.set_float32_matmul_precision, overall)
            torch.set_float32_matmul_precision("high" if config.tf32 else "highest")
            on_cpu.fp32_precision = before
            for owner in (matmul, cudnn.conv, cudnn.rnn):
                switch(owner, "fp32_precision", "tf32" if config.tf32 else "ieee")
        yield
