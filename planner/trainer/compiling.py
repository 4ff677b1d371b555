"""What `trainer.compile` sets up around a task's own `compile`."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from planner.support.environment import environment
from planner.support.files import derived_dir
from planner.trainer.task import Task

_CACHE = "TORCHINDUCTOR_CACHE_DIR"


@contextmanager
def compiled(task: Task, cuda_graphs: bool = False) -> Iterator[None]:
    from torch._dynamo import config as tracing
    from torch.fx.experimental import _config as shapes

    # PyTorch sets the variable to its default, a temporary folder that a cluster empties after each job.
    chosen = os.environ.get(_CACHE)
    is_default = not chosen or Path(chosen).match(f"{tempfile.gettempdir()}/torchinductor_*")
    folder = derived_dir("inductor") if is_default else None
    with (
        environment({_CACHE: str(folder)} if folder else {}),
        # A model's float settings are constants. Traced as variables, some of them crash the compiler.
        tracing.patch(specialize_float=True),
        # Else it would compile anew once sizes that were equal differ.
        shapes.patch(use_duck_shape=False),  # type: ignore[attr-defined]
    ):
        task.compile(**({"mode": "reduce-overhead"} if cuda_graphs else {}))
        yield
