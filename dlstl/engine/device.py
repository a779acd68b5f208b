"""Choosing a device, and the arithmetic that is fastest on it."""

import ctypes
import os
import platform
from functools import cache

import torch

from dlstl import processes
from dlstl.errors import InputError
from dlstl.models.cpu_layers import rearrange_layers
from dlstl.models.model import Model


def choose_device(name: str) -> torch.device:
    name = name.lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, number = name.partition(":")
    if kind not in ("cpu", "cuda") or (colon and not number.isdecimal()):
        raise InputError(f"--device {name}: choose auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and processes.count() > 1:
        if number:
            raise InputError(f"--device {name} would put every process on one card. Under torchrun, use --device cuda.")
        name, number = f"cuda:{os.environ['LOCAL_RANK']}", os.environ["LOCAL_RANK"]
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise InputError(f"--device {name}: torch finds {torch.cuda.device_count()} CUDA devices. Use --device cpu.")
    return torch.device(name if kind == "cuda" else "cpu")


def fastest_precision(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32  # emulated bf16 is slower


def place(model: Model, device: torch.device) -> Model:
    if device.type == "cuda":
        if device.index is not None:
            torch.cuda.set_device(device)  # where NCCL and pinned memory keep their state
        torch.backends.cudnn.benchmark = True
    else:
        _keep_freed_memory()
        rearrange_layers(model.backbone)
    model.precision = fastest_precision(device)
    return model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


@cache
def _keep_freed_memory() -> None:
    """glibc hands each step's buffers back to the kernel, and faulting them in again takes a tenth of the step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 1 << 30)


def describe(device: torch.device) -> str:
    threads = torch.get_num_threads()
    where = (
        torch.cuda.get_device_name(device) if device.type == "cuda" else f"{threads} CPU thread{'s' * (threads > 1)}"
    )
    where = f"{processes.count()} × {where}" if processes.count() > 1 else where
    return f"{where}, {str(fastest_precision(device)).removeprefix('torch.')}"
