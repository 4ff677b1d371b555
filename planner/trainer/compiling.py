"""What `trainer.compile` sets up around a task's own `compile`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch

from planner.support.environment import environment
from planner.support.files import derived_dir
from planner.trainer.task import Task

_CACHE = "TORCHINDUCTOR_CACHE_DIR"


@contextmanager
def compiled(task: Task) -> Iterator[None]:
    from torch._dynamo import config as tracing
    from torch._inductor import config as inductor
    from torch._inductor.codegen.cpp import CppKernel
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir
    from torch.fx.experimental import _config as shapes

    # PyTorch sets the variable to its default, a temporary folder that a cluster empties after each job.
    is_chosen = os.environ.get(_CACHE, default_cache_dir()) != default_cache_dir()
    folder = os.environ[_CACHE] if is_chosen else derived_dir("inductor") or default_cache_dir()
    by_length = CppKernel.need_use_acc_helper

    def sums_in_cascades(kernel: Any, kind: str, dtype: torch.dtype, scalar: bool) -> bool:
        """Inductor chooses by whether a sum has over 4,096 terms. The way for long ones suits any length."""
        if kind == "sum" and dtype == torch.float32:
            lengths = kernel.call_ranges[kernel.reduction_depth :]
            if any(getattr(length, "free_symbols", None) for length in lengths):
                return True
        return by_length(kernel, kind, dtype, scalar)

    with (
        environment({_CACHE: str(folder)}),
        # A model's float settings are constants. Traced as variables, some of them crash the compiler.
        tracing.patch(specialize_float=True),
        # Else it would compile anew once sizes that were equal differ, or one crosses a threshold on GPU or CPU.
        shapes.patch(use_duck_shape=False),  # type: ignore[attr-defined]
        inductor.patch({"triton.mix_order_reduction": False}),
        patch.object(CppKernel, "need_use_acc_helper", sums_in_cascades),
    ):
        task.compile()
        yield
