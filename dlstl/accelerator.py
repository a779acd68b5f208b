"""What torch's accelerators have in common, under one name each."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

# The allocators of the CPU and of MPS, the CUDA runtime and its libraries have no exception of their own for it.
_OUT_OF_MEMORY = ("DefaultCPUAllocator", "out of memory", "_STATUS_ALLOC_FAILED")


def free_memory(device: torch.device) -> int:
    """Bytes that this process could still take on an accelerator, counting those in torch's cache."""
    module: Any = torch.get_device_module(device)
    if device.type == "mps":  # shares the host's memory
        return module.recommended_max_memory() - module.current_allocated_memory()
    return module.mem_get_info(device)[0] + module.memory_reserved(device) - module.memory_allocated(device)


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in _OUT_OF_MEMORY)


@contextmanager
def exact_float32() -> Iterator[None]:
    """Keep fp32 products and convolutions from being rounded to TF32 or bf16, whatever the caller has allowed."""
    backends: Any = torch.backends
    operations = backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.conv, backends.mkldnn.matmul
    reduced = [(each, each.fp32_precision) for each in operations if each.fp32_precision not in ("ieee", "none")]
    try:
        for operation, _ in reduced:
            operation.fp32_precision = "ieee"
        yield
    finally:
        for operation, precision in reduced:
            operation.fp32_precision = precision
