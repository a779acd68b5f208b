"""Calibrating a trained net on the target, with no label."""

import numpy as np

from dlstl.graph.features import centre
from dlstl.inference.predictor import Predictor
from dlstl.models.model import load_matching_weights
from dlstl.pipeline.job import Job
from dlstl.pipeline.remember import remembering
from dlstl.pseudo_labels.alignment import Examples, thinned
from dlstl.pseudo_labels.calibration import temperature_for, with_confidence
from dlstl.pseudo_labels.graph_labels import class_graph
from dlstl.pseudo_labels.groups import find_groups, group_likeness
from dlstl.pseudo_labels.predicted import Predicted
from dlstl.pseudo_labels.trained_accuracy import expected_accuracy

_MOST_ROWS = 20_000


def calibrated(after: Predictor, before: Predictor, job: Job, unknown: np.ndarray | None) -> Predictor:
    """A copy whose temperature makes its mean confidence the accuracy that is expected of it.

    `unknown` marks the target's rows that the method took for no known class, if it looks for any.
    """
    model = after.model
    if not model.spec.classes or model.spec.head != "linear":
        return after
    rows = thinned(np.arange(len(job.target)), _MOST_ROWS)
    pooled, known = after.pooled(job.target.take(rows)), np.ones(len(rows), bool) if unknown is None else ~unknown[rows]
    predicted, earlier = after.of_pooled(pooled), before(job.target.take(rows))
    assert predicted.top is not None and earlier.top is not None
    features, guess, n_classes = predicted.features, predicted.top.guess, predicted.top.n_classes
    graphs = [class_graph(centre(each.features[known]), 5, n_classes, str(job.device)) for each in (predicted, earlier)]
    accuracy = expected_accuracy(guess[known], earlier.top.guess[known], *graphs)
    temperature = temperature_for(predicted.top.logits[known], accuracy)
    model = load_matching_weights(model, model.spec.model_copy(update={"temperature": temperature}))
    after = Predictor(model, job.device, after.encoders)
    if unknown is None:
        return after
    top, group = after.of_pooled(pooled).top, np.full(len(rows), -1)
    assert top is not None
    top = top.with_labels(job.target.codes("label", model.spec.classes)[rows])  # for its neighbours to learn from
    guess, share = top.guess, np.where(known, 1, 0.1)
    likeness = group_likeness(features[known], guess[known], 0.4)
    group[~known] = find_groups(features[~known], likeness)
    found = Examples(features[known], guess[known])
    directions = np.zeros((n_classes, features.shape[1]), np.float32)
    directions[found.classes] = found.means()
    concluded = Predicted(features, with_confidence(top, share * top.probabilities[:, 0], share), group)
    return Predictor(remembering(model, concluded, directions, likeness, closed=False), job.device, after.encoders)
