import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax

from dlstl.pseudo_labels.spreading import spread
from dlstl.pseudo_labels.top_classes import KEPT, TopClasses


@pytest.mark.parametrize("classes", [2, KEPT, 200])
def test_the_likeliest_keep_their_probabilities(classes):
    logits = np.random.default_rng(classes).normal(0, 3, (50, classes))
    top = TopClasses.of_blocks(lambda rows: logits[rows], *logits.shape)
    assert np.array_equal(top.classes, np.argsort(-logits)[:, :KEPT])
    assert top.probabilities == pytest.approx(-np.sort(-softmax(logits, 1))[:, :KEPT], rel=1e-4)


@pytest.mark.parametrize(("classes", "tolerance"), [(5, 1e-5), (100, 0.01)])
def test_spreading_reaches_the_closed_form(classes, tolerance):
    rng = np.random.default_rng(0)
    logits, weights = rng.normal(0, 8, (40, classes)), rng.random((40, 40)) * (rng.random((40, 40)) < 0.2)
    logits[:, 25:] -= 100 * (np.arange(40) > 0)[:, None]  # only one row has more likely classes than are kept
    expected = np.linalg.solve(np.eye(40) - 0.6 * weights / weights.sum(1, keepdims=True), 0.4 * softmax(logits, 1))
    found = spread(TopClasses.of_logits(logits), sparse.csr_array(weights), 0.6, steps=40)
    assert found.matrix().toarray() == pytest.approx(expected, abs=tolerance)
    assert np.array_equal(found.guess, expected.argmax(1))
