"""A stand-in for a CUDA card: the numbers stay on the CPU, but tensors say `cuda` and obey its rules.

The mark is on the storage, so views, `.data` and parameters keep it, and autograd needs no help.
"""

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_WAITS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero", "unique", "equal", "bincount"}
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "view_as", "expand_as"}


def on_card(tensor):
    return getattr(tensor.untyped_storage(), "on_card", False)


def _tensors(value):
    if isinstance(value, Tensor):
        return [value]
    return [tensor for item in value for tensor in _tensors(item)] if isinstance(value, list | tuple) else []


def _marked(result):
    for tensor in _tensors(result):
        tensor.untyped_storage().on_card = True
    return result


class FakeCuda(TorchFunctionMode):
    """`waits` counts, by line of dlstl, the calls at which a real card would hold up the host."""

    def __init__(self, kind="cuda"):
        super().__init__()
        self.device = torch.device(kind, 0)
        self.waits = Counter()

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            return self._attribute(function, args[0])
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, *args, **kwargs)
        if name == "pin_memory":
            assert self.device.type == "cuda", "MPS has no pinned memory"
            assert not on_card(args[0]), "only dense CPU tensors can be pinned"
            (pinned := args[0].clone()).untyped_storage().pinned = True
            return pinned
        inputs = _tensors([*args, *kwargs.values()])
        card = any(map(on_card, inputs))
        if card:
            self._check(name, args, inputs)
        if kwargs.get("device") is not None:
            card, kwargs["device"] = torch.device(kwargs["device"]).type != "cpu", "cpu"
            if card and name in ("tensor", "as_tensor"):
                self._wait("blocking upload")
        if card and kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        result = function(*args, **kwargs)
        return self._placed(result) if card and name != "copy_" else result

    def _check(self, name, args, inputs):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        strays = [tensor for tensor in inputs if tensor.ndim and not on_card(tensor)]
        indexes = name in ("__getitem__", "__setitem__") and on_card(args[0])
        writes_to_host = name.endswith("_") and name[-2] != "_" and not on_card(inputs[0])
        if (strays or writes_to_host) and not indexes and name not in _MAY_MIX:
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")
        masks = indexes and any(index.dtype == torch.bool for index in _tensors(args[1]))
        if name in _WAITS or masks or (strays and (indexes or name == "copy_")):
            self._wait(name)
        if name.startswith("_fused_"):  # ATen/native/ForeachUtils.h, which the CPU's kernels do not ask for
            for group in zip(*args[:3], strict=True):
                layouts = {(t.dtype, *(s for s, n in zip(t.stride(), t.shape, strict=True) if n > 1)) for t in group}
                assert len(layouts) == 1, "params, grads and moments must have same dtype, device, and layout"

    def _attribute(self, getter, tensor):
        value = getter(tensor)
        if not on_card(tensor):
            return value
        answers = {"device": self.device, f"is_{self.device.type}": True, "is_cpu": False}
        return answers.get(getter.__self__.__name__, _marked(value))

    def _moved(self, name, tensor, *args, **kwargs):
        copy = kwargs.pop("copy", False)
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*(args if name == "to" else [name]), **kwargs)
        card = on_card(args[0]) if _tensors(args) else on_card(tensor) if device is None else device.type != "cpu"
        crosses = card != on_card(tensor)
        if crosses and not (non_blocking and getattr(tensor.untyped_storage(), "pinned", False)):
            self._wait("blocking upload" if card else "download")
        result = tensor.to(dtype or tensor.dtype, copy=copy or crosses, memory_format=layout or torch.preserve_format)
        return self._placed(result) if card else result

    def _placed(self, result):
        if self.device.type == "mps" and any(tensor.dtype == torch.float64 for tensor in _tensors(result)):
            raise TypeError("the MPS framework doesn't support float64")
        return _marked(result)

    def _wait(self, why):
        frame = sys._getframe()
        while frame and not frame.f_globals["__name__"].startswith("dlstl."):
            frame = frame.f_back
        if frame:
            self.waits[f"{frame.f_globals['__name__']}:{frame.f_lineno} {why}"] += 1


@contextmanager
def fake_cuda(capability=(8, 0), free=2**34, reduced=True, kind="cuda"):
    """Below (8, 0), dlstl trains in fp16. With little `free`, images stay on the host. `reduced` keeps autocast.

    With `kind="mps"` it stands in for Apple's GPU.
    """
    autocast = torch.autocast
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "set_device": None,
        "get_device_name": "Fake card",
        "get_device_capability": capability,
        "mem_get_info": (free, free),
        "is_current_stream_capturing": False,
        **dict.fromkeys(["memory_reserved", "memory_allocated"], 0),
    }
    if kind == "mps":
        answers = {"device_count": 1, "recommended_max_memory": free, "current_allocated_memory": 0}
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(patch.object(getattr(torch, kind), name, lambda *_, answer=answer, **__: answer))
        stack.enter_context(patch.object(torch.accelerator, "current_accelerator", lambda *_, **__: None))
        grouped = torch.optim.Optimizer._group_tensors_by_device_and_dtype  # in C++, which sees the real device

        def on_one_card(*args, **kwargs):
            return {(torch.device(kind, 0), dtype): group for (_, dtype), group in grouped(*args, **kwargs).items()}

        stack.enter_context(patch.object(torch.optim.Optimizer, "_group_tensors_by_device_and_dtype", on_one_card))
        on_cpu = lambda _, dtype=None, enabled=True: autocast("cpu", dtype, enabled and reduced)  # noqa: E731
        stack.enter_context(patch.object(torch, "autocast", on_cpu))
        yield stack.enter_context(FakeCuda(kind))
