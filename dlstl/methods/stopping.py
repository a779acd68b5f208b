"""When `selftrain` stops before its last round, judged by each round's signs and never by a label."""

import numpy as np

from dlstl.methods.method import Signs
from dlstl.pseudo_labels.identities import Scale

_SETTLED = 0.001  # the share of pseudo-labels that may still change
_CALM_ROUNDS = 3
_CLASSES_CHANGED, _PAIRS_CHANGED = 0.6, 0.5  # twice what healthy runs change in their first round
_HEALTHY_CHANGE, _HEALTHY_CLASSES, _HEALTHY_CLUSTERS = 0.2, 0.8, 0.5  # well inside the limits of a collapse


def looks_healthy(history: list[Signs]) -> bool:
    """Whether the model that the last signs describe is one to return to, should a later round collapse.

    It has had two rounds or more, its pseudo-labels are steady, and it has kept most of its classes or clusters.
    """
    now = history[-1]
    alike = [signs for signs in history if Scale.of(signs) == Scale.of(now)]
    limits = {"classes": _HEALTHY_CLASSES, "clusters": _HEALTHY_CLUSTERS}
    kept = all(
        now[key] >= share * max(signs.get(key, 0) for signs in alike) for key, share in limits.items() if key in now
    )
    return len(history) > 2 and now.get("changed", 1) <= _HEALTHY_CHANGE and kept


def stop_reason_for_classes(history: list[Signs]) -> Signs:
    """A target that looked uneven may lack classes, so there only a sudden fall in their number is a collapse."""
    counts = [signs["classes"] for signs in history if "classes" in signs]
    then, now = (counts if history[0]["evenness"] > 0.5 else counts[-2:])[0], counts[-1]
    if then - now > max(0.5, (then - 1) / 2):
        return {"collapsed": f"the classes in use fell from {then:.1f} to {now:.1f}"}
    return _by_change(history, _CLASSES_CHANGED)


def stop_reason_for_identities(history: list[Signs]) -> Signs:
    """Only rounds that clustered at the same scale can be compared."""
    now = history[-1]
    alike = [signs for signs in history if Scale.of(signs) == Scale.of(now)]
    most = max(signs["clusters"] for signs in alike)
    if now["clusters"] < max(2, most / 4):
        return {"collapsed": f"the clusters fell to {now['clusters']}"}
    reason = _by_change(history, _PAIRS_CHANGED) if history[-2:] == alike[-2:] else {}
    growing = np.ptp([signs["outliers"] for signs in history[-_CALM_ROUNDS - 1 :]]) > _SETTLED
    return {} if growing and "settled" in reason else reason


def _by_change(history: list[Signs], most: float) -> Signs:
    changes = [signs["changed"] for signs in history if "changed" in signs]
    if changes and changes[-1] > most:
        return {"collapsed": f"{changes[-1]:.0%} of the labels changed in one round"}
    if len(changes) >= _CALM_ROUNDS and max(changes[-_CALM_ROUNDS:]) <= _SETTLED:
        return {"settled": f"the labels had held still for {_CALM_ROUNDS} rounds"}
    return {}


def pairs_changed(before: np.ndarray, after: np.ndarray) -> float:
    """How far two clusterings of the same rows differ: 1 less the F1 score of the pairs that each puts together."""

    def pairs(*labels: np.ndarray) -> int:
        sizes = np.unique(np.stack(labels), axis=1, return_counts=True)[1]
        return int((sizes * (sizes - 1)).sum())

    either = pairs(before) + pairs(after)
    return 1 - 2 * pairs(before, after) / either if either else 0.0
