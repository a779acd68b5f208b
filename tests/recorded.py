"""Adapt in fp32, and keep the first step's gradient. Run as a script under torchrun, it shares the work."""

import json
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

import dlstl
from dlstl.processes import rank


def adapt(out, *sets, **options):
    gradients = []

    def record(optimiser, *_):
        parameters = optimiser.param_groups[0]["params"]
        gradients.append(torch.cat([p.grad.flatten() for p in parameters if p.grad is not None]))

    with patch("torch.cpu._is_avx512_bf16_supported", lambda: False), register_optimizer_step_pre_hook(record):
        dlstl.adapt(*sets, out=out, device="cpu", **options)
    np.save(Path(out, f"gradient{rank()}"), gradients[0].numpy())


if __name__ == "__main__":
    with dlstl.together(), pytest.raises(dlstl.InputError, match=r"last\.png"):  # which only the leader finds
        dlstl.pretrain(sys.argv[2], task="classify")
    for name, options in json.loads(sys.argv[1]).items():
        with dlstl.together():
            adapt(name, *sys.argv[3:], **options)
