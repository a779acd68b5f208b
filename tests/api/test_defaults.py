"""Which defaults the data calls for."""

import numpy as np
import pytest

from dlstl.data.read import read
from dlstl.pipeline.configure import Overrides, configure


def chosen(digits, rows, task, method):
    source, target = map(read, digits)
    source = source.take(np.arange(rows) % len(source))
    return configure(Overrides({}, {"method_name": method}), task, source, target, "cpu")


@pytest.mark.parametrize(
    ("rows", "task", "method", "net"),
    [
        (19_999, "classify", "selftrain", "small"),
        (20_000, "classify", "selftrain", "medium"),
        (20_000, "few-shot", "selftrain", "small"),
        (20_000, "classify", "cfsm", "small"),
        (20_000, "classify", "transductive", "small"),
    ],
)
def test_a_large_source_gets_a_deeper_net(rows, task, method, net, digits):
    assert chosen(digits, rows, task, method).model.backbone == net


@pytest.mark.parametrize("rows", [100, 20_000])
def test_the_default_can_reuse_what_pretrain_made(rows, digits):
    alone, default = (chosen(digits, rows, "classify", method) for method in ("source-only", "selftrain"))
    assert (alone.model, alone.augment, alone.pretrain) == (default.model, default.augment, default.pretrain)
