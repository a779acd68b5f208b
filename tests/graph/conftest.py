import numpy as np
import pytest

from dlstl import blocks


@pytest.fixture(autouse=True)
def threads(monkeypatch):
    """Take the threaded paths on any machine."""
    monkeypatch.setattr(blocks, "cores", lambda: 3)


@pytest.fixture
def identities():
    """Makes unit features, and their labels, for `count` identities of `size` rows."""

    def make(count, size, *, width=32, noise=0.7, seed=0):
        rng = np.random.default_rng(seed)
        labels = rng.permutation(np.arange(count).repeat(size))
        features = rng.normal(size=(count, width))[labels] + noise * rng.normal(size=(len(labels), width))
        return (features / np.linalg.norm(features, axis=1, keepdims=True)).astype(np.float32), labels

    return make
