"""PyTorch's meta device, whose tensors hold no values. So whatever would wait for a GPU raises."""

from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

META = torch.device("meta")


class Crossings(TorchDispatchMode):
    """Notes each operator that is given a tensor of the CPU, and answers a copy to the CPU with zeros."""

    def __init__(self):
        super().__init__()
        self.on_cpu, self.read_back = [], []

    def __enter__(self):
        """The fused optimisers refuse a device that is not on their list."""
        self.check = patch("torch.optim.optimizer._get_fused_kernels_supported_devices", lambda: ["meta"])
        self.check.start()
        return super().__enter__()

    def __exit__(self, *error):
        self.check.stop()
        return super().__exit__(*error)

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
        if any(tensor.is_cpu for tensor in tensors):
            self.on_cpu.append(operator)
        elif operator is torch.ops.aten._to_copy.default and options.get("device", META).type == "cpu":
            self.read_back.append(tuple(tensors[0].shape))
            return torch.zeros(tensors[0].shape)
        if operator is torch.ops.aten._fused_sgd_.default:  # it works in place, and has no meta kernel
            return None
        return operator(*arguments, **options or {})
