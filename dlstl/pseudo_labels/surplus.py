"""Unknown classes under a net that is trained from scratch, whose features know only the source's classes."""

import warnings

import numpy as np
from scipy import sparse

from dlstl.graph.features import centre, unit
from dlstl.graph.knn import nearest
from dlstl.pseudo_labels.alignment import Examples

_SHORT, _SWOLLEN = 0.6, 1.6  # times a typical class's size
_LEAKY = 0.08  # the share of a cluster's edges that may lead to the rest of its pseudo-class
_FEWEST = 20  # images of a typical class


def surplus_rows(source: Examples, target: np.ndarray, pseudo_labels: np.ndarray, device: str) -> np.ndarray:
    """A mask of the clusters that their pseudo-class has no need of, and that lie farther from the source than it.

    Distance alone would not do, since a known class in a new style lies as far away. But that class would then be
    left short of images, where one that has taken in a stranger has too many.
    """
    sizes, unknown = np.bincount(pseudo_labels, minlength=len(source.classes)), np.zeros(len(target), bool)
    typical = np.median(sizes)
    if typical < _FEWEST or sizes.min() < _SHORT * typical:  # among uneven classes, a size tells nothing
        return unknown
    centred, likeness = centre(target), (target @ unit(source.means()).T).max(1)
    for label in np.flatnonzero(sizes >= _SWOLLEN * typical):
        rows = np.flatnonzero(pseudo_labels == label)
        edges = nearest(centred[rows], k=10, device=device).indices
        parts = _clusters(edges, round(len(rows) / typical))
        counts = np.bincount(parts)
        large = counts >= _SHORT * typical
        kept = np.argmax(np.where(large, np.bincount(parts, likeness[rows]) / counts, -np.inf))
        leaks = np.bincount(parts, (parts[edges] == kept).mean(1)) / counts
        unknown[rows] = (large & (leaks <= _LEAKY))[parts] & (parts != kept)
    return unknown


def _clusters(edges: np.ndarray, count: int) -> np.ndarray:
    """Spectral clustering of a k-NN graph, (N, k)."""
    from sklearn.cluster import spectral_clustering  # slow to import, and seldom needed

    rows, k = edges.shape
    starts = np.arange(rows + 1, dtype=np.int32) * k
    graph = sparse.csr_array((np.ones(edges.size), edges.ravel().astype(np.int32), starts), (rows, rows))
    with warnings.catch_warnings(action="ignore"):  # that the graph is in pieces, which is the best case
        parts = spectral_clustering(graph + graph.T, n_clusters=count, assign_labels="cluster_qr", random_state=0)
    return np.unique(parts, return_inverse=True)[1]
