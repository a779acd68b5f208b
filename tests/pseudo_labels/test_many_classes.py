import numpy as np

import dlstl


def test_many_classes_are_labelled_from_their_likeliest_few():
    rng = np.random.default_rng(0)
    centres, truth = rng.normal(size=(1100, 32)), np.repeat(range(1100), 3)
    np.savez("s", features=centres, labels=range(1100))
    np.savez("t", features=centres[truth] + rng.normal(0.3, 0.4, (3300, 32)), labels=truth)
    assert dlstl.transduce(source="s.npz", target="t.npz", task="classify").metrics["accuracy"] > 99
