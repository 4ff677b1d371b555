"""What `trainer.compile` sets up around a task's own `compile`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from planner.support.environment import environment
from planner.support.files import derived_dir
from planner.trainer.task import Task

_CACHE = "TORCHINDUCTOR_CACHE_DIR"


@contextmanager
def compiled(task: Task) -> Iterator[None]:
    from torch._dynamo import config as tracing
    from torch._inductor import config as inductor
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir
    from torch.fx.experimental import _config as shapes

    # PyTorch sets the variable to its default, a temporary folder that a cluster empties after each job.
    is_chosen = os.environ.get(_CACHE, default_cache_dir()) != default_cache_dir()
    folder = os.environ[_CACHE] if is_chosen else derived_dir("inductor") or default_cache_dir()
    with (
        environment({_CACHE: str(folder)}),
        # A model's float settings are constants. Traced as variables, some of them crash the compiler.
        tracing.patch(specialize_float=True),
        # Else the code would hold only while sizes that were equal stay so, and none crosses one of
        # Inductor's thresholds, such as 4,096 rows.
        shapes.patch(backed_size_oblivious=True, use_duck_shape=False),  # type: ignore[attr-defined]
        inductor.patch({"triton.mix_order_reduction": False}),
    ):
        task.compile()
        yield
