"""The accuracy to expect of a net that was trained on its own pseudo-labels, and so is sure of its mistakes too."""

import numpy as np

from dlstl.graph.knn import Neighbours


def expected_accuracy(guess: np.ndarray, earlier: np.ndarray, graph: Neighbours, earlier_graph: Neighbours) -> float:
    """From the guesses and the k-NN graph of the adapted net, and those of the net before adaptation.

    Scattered mistakes show as neighbours that disagree. A whole cluster under a wrong name does not, so each class
    also counts only as far as the earlier net preferred it, among its images, to any other.
    """
    if not graph.indices.size:
        return float((guess == earlier).mean())
    alike, alike_before = ((guess[each.indices] == guess[:, None]).mean(1) for each in (graph, earlier_graph))
    pairs, counts = np.unique(np.stack([guess, earlier]), axis=1, return_counts=True)
    own, rival = np.zeros((2, guess.max() + 1))
    own[pairs[0, pairs[0] == pairs[1]]] = counts[pairs[0] == pairs[1]]
    np.maximum.at(rival, pairs[0, pairs[0] != pairs[1]], counts[pairs[0] != pairs[1]])
    support = np.minimum(1, (own + 1) / (rival + 1))[guess]
    return float(np.mean(support * (0.8 * alike + 0.2 * alike_before)))
