"""A training loop for any PyTorch model: exact resume, exact metrics, one process or many."""

from planner.support.imports import lazy_exports

__getattr__, __all__ = lazy_exports(__name__, __file__)


def __dir__() -> list[str]:
    return __all__
