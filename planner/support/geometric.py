"""PyTorch Geometric, importable under every release of torch."""

import torch

# Its release 2.8 compiles two dataclasses with TorchScript as it is imported, and torch 2.16 has no TorchScript.
_lacks_script = not hasattr(torch.jit, "script")
if _lacks_script:
    vars(torch.jit)["script"] = lambda definition: definition
try:
    from torch_geometric.data import Data
finally:
    if _lacks_script:
        del vars(torch.jit)["script"]

__all__ = ["Data"]
