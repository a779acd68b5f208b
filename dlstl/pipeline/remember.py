"""Giving a model what was concluded of the target, so that it says the same of one image at a time."""

import numpy as np
import torch

from dlstl.data.table import Data
from dlstl.graph.features import unit
from dlstl.graph.knn import nearest
from dlstl.inference.predictor import Predictor
from dlstl.models.heads.memory import NEIGHBOURS
from dlstl.models.model import Model, load_matching_weights
from dlstl.pseudo_labels.alignment import thinned
from dlstl.pseudo_labels.predicted import Predicted

_MOST_REFERENCES, _MOST_CELLS = 20_000, 2**24
_UNFAMILIAR = 0.005  # the share of the target's known images that would be taken for new, were they not remembered
_HIGHEST_FLOOR = 0.7


def keeping_labels(predictor: Predictor, target: Data) -> Predictor:
    """A copy that gives each labelled image its label."""
    spec, given = predictor.model.spec, target.labelled()
    if not len(given):
        return predictor
    model = load_matching_weights(predictor.model, spec.model_copy(update={"given": len(given)}))
    assert model.given is not None
    kept = {"features": predictor(given).features, "labels": given.codes("label", spec.classes)}
    model.given.load_state_dict({name: torch.tensor(value) for name, value in kept.items()})
    return Predictor(model, predictor.device, predictor.encoders)


def remembering(model: Model, predicted: Predicted, directions: np.ndarray, likeness: float, *, closed: bool) -> Model:
    """A copy of `model` with a memory head. `directions` are those of the classes among `predicted.features`."""
    assert predicted.top is not None and predicted.group is not None
    classes, groups = predicted.top.n_classes, int(predicted.group.max()) + 1
    rows = thinned(np.arange(len(predicted.group)), min(_MOST_REFERENCES, _MOST_CELLS // (classes + groups)))
    features, group, directions = predicted.features[rows], predicted.group[rows], unit(directions)
    conclusions = np.pad(predicted.top.take(rows).matrix().toarray(), ((0, 0), (0, groups)))
    # A known image's small chance of being new belongs to no one group, so it goes to a last column.
    new = np.maximum(0, 1 - conclusions.sum(1))
    conclusions = np.column_stack([conclusions, new * (group < 0)])
    conclusions[group >= 0, classes + group[group >= 0]] = new[group >= 0]

    sample = thinned(features[group < 0] if (group < 0).any() else features, 2048)
    neighbours = nearest(sample, features, k=NEIGHBOURS + 1).similarities  # the first is the image itself
    cosines = np.column_stack([(sample @ directions.T).max(1), neighbours[:, -1]])
    typical = np.median(cosines, axis=0).clip(0.05, 0.999)
    floor = (
        -1
        if closed
        else min(_HIGHEST_FLOOR, np.quantile((cosines / typical).max(1), _UNFAMILIAR) - 1 / len(sample) ** 0.5)
    )

    spec = model.spec.model_copy(update={"head": "memory", "references": len(rows), "groups": groups + 1})
    model = load_matching_weights(model, spec)
    memory = {"references": features, "conclusions": conclusions, "directions": directions, "typical": typical}
    memory |= {"floor": np.array(floor), "likeness": np.array(likeness)}
    model.head.load_state_dict({name: torch.tensor(value) for name, value in memory.items()}, strict=False)
    return model
