"""What a user could write in ten lines, and the field's usual tools, on the same embeddings."""

import warnings

import numpy as np
from skada import CORALAdapter, EntropicOTMappingAdapter
from sklearn.linear_model import LogisticRegression
from sklearn.semi_supervised import LabelSpreading

from dlstl.pseudo_labels.alignment import Examples, principal_axes

PLAIN = ("Nearest", "Logistic", "Names")
_WIDTH = 256  # principal axes, for the two of skada's, which are slow on more


def baselines(source: Examples, names: Examples, target: np.ndarray) -> dict[str, np.ndarray]:
    """Each one's guesses."""
    features, labels = source.features, source.labels
    both, domains = np.vstack([features, target]), np.repeat([1, -1], [len(features), len(target)])
    masked, narrow = np.r_[labels, np.full(len(target), -1)], both @ principal_axes(both)[:, -_WIDTH:]

    narrow = narrow[:, narrow.any(0)]

    def logistic(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        return LogisticRegression(C=100, max_iter=60).fit(train, labels).predict(test)

    def adapted(adapter: CORALAdapter | EntropicOTMappingAdapter) -> np.ndarray:
        moved = adapter.fit_transform(narrow.astype(float), masked, sample_domain=domains)
        return logistic(moved[domains > 0], moved[domains < 0])

    with warnings.catch_warnings(action="ignore"):
        spreading = LabelSpreading(kernel="knn", n_neighbors=min(7, len(both) - 1), alpha=0.8).fit(both, masked)
        return {
            "Nearest": labels[(target @ features.T).argmax(1)],
            "Logistic": logistic(features, target),
            "Names": (target @ names.features.T).argmax(1),
            "Centred": logistic(features - features.mean(0), target - target.mean(0)),
            "Spreading": spreading.transduction_[len(features) :],
            "CORAL": adapted(CORALAdapter(reg="auto" if len(features) > 10 else 0.5)),
            "Transport": adapted(EntropicOTMappingAdapter(reg_e=0.05, norm="median", max_iter=100, tol=1e-5)),
        }
