"""Classification scores against scikit-learn's."""

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, recall_score

from dlstl.errors import InputError
from dlstl.metrics.classification import score_classification


def test_scores_equal_scikit_learns_with_rejects_and_an_absent_class():
    rng = np.random.default_rng(0)
    truth, predicted = rng.choice([0, 1, 1, 1, 3], 300), rng.integers(-1, 4, 300)
    scores = score_classification(truth, predicted, 4)
    assert scores.accuracy == pytest.approx(100 * np.mean(truth == predicted))
    assert scores.mean_class_accuracy == pytest.approx(
        100 * recall_score(truth, predicted, labels=[0, 1, 3], average="macro")
    )
    assert np.array_equal(scores.confusion, confusion_matrix(truth, predicted, labels=range(4)))


def test_rows_with_no_true_label_are_not_scored():
    scores = score_classification(np.array([-1, -1, 0, 1]), np.array([-1, 0, 0, -1]), 2)
    assert (scores.accuracy, scores.rows) == (50, 2)


@pytest.mark.parametrize(
    ("truth", "predicted", "message"),
    [([-1], [0], "nothing to score"), ([0], [2], "out of range"), ([0, 1], [0], "1 values for 2 rows")],
)
def test_bad_input_is_named(truth, predicted, message):
    with pytest.raises(InputError, match=message):
        score_classification(np.array(truth), np.array(predicted), 2)
