"""The global random generators: Python's, NumPy's and, once it is imported, torch's. Users' code draws from them."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

# ruff: noqa: NPY002


def seed_generators(*entropy: int) -> None:
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        # Not torch.manual_seed, which takes longer than a small network: it notes the stack for each backend.
        torch.default_generator.manual_seed(seed)
        torch.cuda.manual_seed_all(seed)


def random_state() -> dict[str, Any]:
    """In types that load with `weights_only=True`. Of the GPUs, it has that of this process."""
    torch = sys.modules.get("torch")
    kind, keys, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (kind, np.asarray(keys).tolist(), *rest),
        "torch": torch and torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch and torch.cuda.is_initialized() else None,
    }


def set_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    if torch := sys.modules.get("torch"):
        if state["torch"] is not None:
            torch.set_rng_state(state["torch"])
        if state["cuda"] is not None and torch.cuda.is_initialized():
            torch.cuda.set_rng_state(state["cuda"])


@contextmanager
def separate_randomness(*entropy: int) -> Iterator[None]:
    """Seed the generators for the block, and put them back afterwards."""
    state = random_state()
    seed_generators(*entropy)
    try:
        yield
    finally:
        set_random_state(state)


class DrewNoise(Exception):
    """Code drew random numbers that would have depended on what else it was run with."""


def without_noise(function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's result if it draws nothing. Otherwise it puts the generators back, and raises DrewNoise."""
    before = random_state()
    result = function(*arguments)
    for name, now in random_state().items():
        if before[name] is not None and not (
            now.equal(before[name]) if hasattr(now, "equal") else now == before[name]
        ):
            set_random_state(before)
            raise DrewNoise
    return result
