"""Choosing a device, and the arithmetic that is fastest on it."""

import ctypes
import os
import platform
import warnings
from functools import cache

import torch

from dlstl import processes
from dlstl.errors import InputError
from dlstl.models.cpu_layers import rearrange_layers
from dlstl.models.model import Model
from dlstl.progress import log

ACCELERATORS = ("cuda", "mps", "xpu")
_OLDER_BUILD = (
    "torch's default build needs driver 580 and a GPU from Turing on. For older ones, install its CUDA 12.6 build: "
    "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/cu126"
)


def choose_device(name: str) -> torch.device:
    """`auto` takes CUDA if it works, and says why not if there is a card on which it does not."""
    name = name.lower()
    kind, colon, number = ("cuda" if name == "auto" else name).partition(":")
    if kind not in ("cpu", *ACCELERATORS) or (colon and not number.isdecimal()):
        raise InputError(f"--device {name}: choose auto, cpu, cuda, cuda:N, mps or xpu.")
    count = 0 if kind == "cpu" else torch.get_device_module(kind).device_count()
    if kind == "cpu" or (name == "auto" and not count):
        return torch.device("cpu")
    if processes.count() > 1:
        if number or kind != "cuda":
            raise InputError(f"--device {name} would put every process on one card. Under torchrun, use --device cuda.")
        number = os.environ["LOCAL_RANK"]
    if int(number or 0) >= count:
        raise InputError(f"--device {name}: torch finds {count} {kind.upper()} devices. Use --device cpu.")
    device = torch.device(kind, int(number)) if number else torch.device(kind)
    if fault := _fault_of(device):
        if name != "auto" or processes.count() > 1:
            raise InputError(f"--device {name}: {fault}")
        log.warning("Using the CPU, since %s", fault)
        return torch.device("cpu")
    if number and kind != "mps":
        torch.get_device_module(kind).set_device(device)  # where NCCL and pinned memory keep their state
    return device


def _fault_of(device: torch.device) -> str | None:
    """A card is counted even if its driver is too old or torch has no kernels for it. Only running one tells."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(2, device=device).sum().item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        unfit = device.type == "cuda" and any(word in cause for word in ("driver", "kernel image"))
        return f"torch {torch.__version__} cannot use the GPU ({cause}).{f' {_OLDER_BUILD}' * unfit}"
    return None


def fastest_precision(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()  # emulated bf16 is slower than fp32
    return torch.bfloat16 if native else torch.float32


def place(model: Model, device: torch.device) -> Model:
    if device.type == "cpu":
        _keep_freed_memory()
        rearrange_layers(model.backbone)
    else:
        torch.backends.cudnn.benchmark = True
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
    if device.type == "cpu":
        threads = torch.get_num_threads()
        where = f"{threads} CPU thread{'s' * (threads > 1)}"
    else:
        where = "Apple GPU" if device.type == "mps" else torch.get_device_module(device).get_device_name(device)
    where = f"{processes.count()} × {where}" if processes.count() > 1 else where
    return f"{where}, {str(fastest_precision(device)).removeprefix('torch.')}"
