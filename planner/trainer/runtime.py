"""Process-wide state that decides a run's numbers: autocast, determinism and TF32."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import torch

from planner.trainer.config import TrainerConfig

AUTOCAST_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def precision_on(device_type: str, precision: str) -> str:
    """What `auto` comes to. Emulated bfloat16 is ten times slower than float32."""
    if precision != "auto":
        return precision
    if device_type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if torch.cpu.get_capabilities().get("avx512_bf16") else "fp32"


def autocast(config: TrainerConfig, device: torch.device) -> AbstractContextManager[Any]:
    dtype = AUTOCAST_DTYPES.get(precision_on(device.type, config.precision))
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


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
