"""PyTorch's meta device, whose tensors hold no values. So whatever would wait for a GPU raises."""

from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

META = torch.device("meta")


class _FromPython(TorchFunctionMode):
    """These copy Python's numbers to the device without an operator, and a GPU's copy waits."""

    def __init__(self, noted):
        super().__init__()
        self.noted = noted

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        copies = function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)
        if copies and result.is_meta and not torch.is_tensor(arguments[-1]):
            self.noted.append(function)
        return result


class Crossings(TorchDispatchMode):
    """Notes each operator that is given a tensor of the CPU, and answers a copy to the CPU with zeros."""

    def __init__(self):
        super().__init__()
        self.on_cpu, self.read_back = [], []

    def __enter__(self):
        """The fused optimisers refuse a device that is not on their list."""
        self.check = patch("torch.optim.optimizer._get_fused_kernels_supported_devices", lambda: ["meta"])
        self.check.start()
        self.from_python = _FromPython(self.on_cpu).__enter__()
        return super().__enter__()

    def __exit__(self, *error):
        self.check.stop()
        self.from_python.__exit__(*error)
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
