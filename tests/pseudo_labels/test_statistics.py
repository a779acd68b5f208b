"""The pieces of the closed-form method, against brute force."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from dlstl.graph.features import unit
from dlstl.graph.knn import Neighbours
from dlstl.pipeline.probe import held_out_error
from dlstl.pseudo_labels.alignment import Examples
from dlstl.pseudo_labels.audit import Audit
from dlstl.pseudo_labels.calibration import temperature_for, with_confidence
from dlstl.pseudo_labels.prototypes import Prototypes
from dlstl.pseudo_labels.surplus import surplus_rows
from dlstl.pseudo_labels.top_classes import TopClasses
from dlstl.pseudo_labels.uneven import edges_cut


def test_a_row_is_left_out_of_its_classs_mean():
    rng = np.random.default_rng(0)
    features, source, logits = unit(rng.normal(size=(9, 5))), unit(rng.normal(size=(3, 5))), rng.normal(size=(9, 3))
    top = TopClasses.of_logits(logits)
    found = Prototypes(features, top, source, np.ones(9)).cosines(top.classes)
    for row in range(9):
        means = unit(np.delete(softmax(logits, 1), row, 0).T @ np.delete(features, row, 0) + 2 * source)
        assert found[row] == pytest.approx((means @ features[row])[top.classes[row]], abs=1e-5)


def test_edges_that_a_small_class_cannot_keep_are_not_counted_as_cut():
    graph = Neighbours(np.array([[1, 2], [0, 2], [3, 4], [2, 4], [3, 0]]), np.ones((5, 2)), "exact")
    # The pair has one edge each to keep, and the three have two. Shuffled labels would cut 1 - 0.4² - 0.6² of them.
    assert edges_cut(np.array([0, 0, 1, 1, 1]), graph, np.ones(5, bool)) == pytest.approx(1 / 8 / 0.48)


def test_the_held_out_error_is_leave_one_out():
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    features = rng.normal(size=(3, 8))[labels] + rng.normal(0, 2, (60, 8))
    inputs = np.column_stack([unit(features - features.mean(0)), np.ones(60)])
    scores = cross_val_predict(Ridge(fit_intercept=False), inputs, np.eye(3)[labels], cv=LeaveOneOut())
    assert 0 < held_out_error(features, labels) == pytest.approx((scores.argmax(1) != labels).mean())


@pytest.mark.parametrize("classes", [2, 5, 50])
def test_calibration_keeps_the_guess(classes):
    rng = np.random.default_rng(classes)
    top, known = TopClasses.of_logits(rng.normal(0, 5, (200, classes))), rng.uniform(0.1, 1, 200)
    wanted = rng.uniform(0, known)
    found = with_confidence(top, wanted, known).probabilities
    assert (found.argmax(1) == 0).all()
    assert found.sum(1) == pytest.approx(known, abs=1e-5)
    assert found[wanted > 0.6 * known, 0] == pytest.approx(wanted[wanted > 0.6 * known], abs=1e-5)
    temperature = temperature_for(top.logits, 0.8)
    assert softmax(top.logits / temperature, 1).max(1).mean() == pytest.approx(0.8, abs=1e-3)


@pytest.mark.parametrize("fault", [0, 0.15, -0.1])
def test_an_audits_interval_covers_even_if_the_confidence_is_off(fault):
    rng = np.random.default_rng(0)
    confidence = rng.beta(2, 0.5, 2000)
    right, found = rng.random(2000) < confidence - fault, []
    for _ in range(600):
        audit = Audit.draw(confidence, rng.random(2000), 100)
        found.append(audit.accuracy(audit.rows, right[audit.rows]))
    mean, low, high = np.transpose(found)
    assert mean.mean() == pytest.approx(100 * right.mean(), abs=0.5)
    assert ((low <= 100 * right.mean()) & (100 * right.mean() <= high)).mean() >= 0.93


@pytest.mark.parametrize(("stranger", "flagged"), [(True, 50), (False, 0)])
def test_a_far_cluster_is_unknown_only_if_its_class_can_spare_it(stranger, flagged):
    rng, centres = np.random.default_rng(0), np.eye(16)[:6]
    centres[5] += 0.8 * centres[0]  # either another class, or class 0 in a new style
    clusters = np.repeat(range(6), [50 if stranger else 10, 50, 50, 50, 50, 50])
    target = unit(centres[clusters] + rng.normal(0, 0.05, (len(clusters), 16)))
    found = surplus_rows(Examples(unit(centres[:5]), np.arange(5)), target, clusters % 5, "cpu")
    assert (found.sum(), found[clusters == 5].sum()) == (flagged, flagged)
