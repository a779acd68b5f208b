"""Unknown classes under a net that is trained from scratch, whose features know only the source's classes."""

import numpy as np

from dlstl.data.samplers import rank_in_group
from dlstl.graph.features import centre, unit
from dlstl.graph.knn import nearest
from dlstl.pseudo_labels.alignment import Examples
from dlstl.pseudo_labels.groups import find_groups, group_likeness
from dlstl.pseudo_labels.prototypes import Spreader

_FARTHER = 2  # times as far from the source as the hardest class's good images are
_SMALLEST, _LEFT = 0.3, 0.8  # of a typical class's size: a group, and what its class must still hold without it
_EVEN = 0.75  # of the same, which three classes in four must reach
_FEWEST = 10  # images in a group


def surplus_rows(source: Examples, target: np.ndarray, pseudo_labels: np.ndarray, device: str) -> np.ndarray:
    """A mask of the clusters that lie far from every source class, and that their pseudo-class has no need of.

    Distance alone would not do, since a known class in a new style lies as far away. But that class would then be
    left short of images, where one that has taken in a stranger has too many.
    """
    centred, unknown = centre(target), np.zeros(len(target), bool)
    spreader = Spreader(nearest(centred, k=10, device=device), 0.9, np.full(len(target), -1), one_way=1)
    distances = 1 - spreader.values((target @ unit(source.means()).T), steps=20).max(1)
    sizes = np.bincount(pseudo_labels)
    typical = np.median(sizes[sizes > 0])
    if np.quantile(sizes, 0.25) < _EVEN * typical:  # among uneven classes, a size tells nothing
        return unknown
    usual = max(np.quantile(distances[pseudo_labels == label], 0.25) for label in np.flatnonzero(sizes >= typical / 2))
    far = np.flatnonzero(distances > _FARTHER * usual)
    groups = find_groups(centred[far], group_likeness(centred, pseudo_labels, 0.6))
    seeds = np.flatnonzero(np.bincount(groups)[groups] >= max(_FEWEST, _SMALLEST * typical / 2))
    if not len(seeds):
        return unknown
    # Each group then gathers the images that are nearer to it than to the better half of any class.
    labels = np.where(
        rank_in_group(pseudo_labels, distances) < np.minimum(sizes, typical)[pseudo_labels] / 2, pseudo_labels, -1
    )
    labels[far[seeds]] = len(sizes) + groups[seeds]
    means = Examples(centred[labels >= 0], labels[labels >= 0])
    labels = means.classes[spreader.values(centred @ unit(means.means()).T).argmax(1)] - len(sizes)
    for rows in (np.flatnonzero(labels == group) for group in np.unique(groups[seeds])):
        taken = np.bincount(pseudo_labels[rows], minlength=len(sizes))
        if len(rows) >= _SMALLEST * typical and (sizes - taken)[taken.argmax()] >= _LEFT * typical:
            unknown[rows], sizes = True, sizes - taken
    return unknown
