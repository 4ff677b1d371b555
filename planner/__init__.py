"""Train and score learned driving planners. `__init__.pyi` lists the public names, and docs/api.md describes them."""

from planner import devkit  # noqa: F401  It registers its feature set, network and checkpoint reader.
from planner.support.imports import lazy_exports

__version__ = "0.3.0"

__getattr__, __all__ = lazy_exports(__name__, __file__)


def __dir__() -> list[str]:
    return __all__
