"""The probability that a query and a match show the same identity, from distances alone. Needs no torch.

It is the product of two logistic curves, each of a ratio of distances, which does not depend on a model's scale. One
asks whether the match stands out from the crowd. The other asks whether it beats its nearest rival, as in Lowe's ratio
test, but passing over the images that are probably of its own identity.
"""

import numpy as np

from dlstl.blocks import blocks

SHORTLIST = 256  # of a query's nearest rows, among which rivals are sought
# By `benchmarks/search.py fit`. A column for each curve: the weights of its ratio, of the gallery's size, and a bias.
WEIGHTS = np.array([[-19.51, -5.62], [0.41, 0.52], [-5.46, -2.63]])

_CROWD = 20  # the rank at which the crowd begins
_RIVAL = 1.2  # a rival lies this many times as far from the match as the query does
_SIZES = 30, 1000  # of the galleries that the weights were fitted on
_BACKGROUND = 512  # rows
_NOISE = 0.05  # added to each distance, so that copies give finite ratios
_LEAST_TYPICAL = 0.3  # for a gallery so small that its typical image is the match itself
_CELLS = 2**23


def background_of(gallery: np.ndarray) -> np.ndarray:
    """Rows that stand for the whole gallery. They are chosen by their values, so that its order does not matter."""
    lots = np.abs(gallery[:, :8].sum(1, dtype=np.float64)) * 1e3 % 1
    return gallery[np.argsort(lots)[:_BACKGROUND]]


def match_confidence(ratios: np.ndarray, size: int | np.ndarray, weights: np.ndarray = WEIGHTS) -> np.ndarray:
    """From `log_ratios`. In a gallery of a larger `size`, a lead is harder to have by chance."""
    logits = weights[0] * ratios + weights[1] * np.log(np.clip(size, *_SIZES)) + weights[2]
    return np.prod((1 + np.tanh(logits / 2)) / 2, axis=-1)


def log_ratios(
    queries: np.ndarray,
    gallery: np.ndarray,
    matches: np.ndarray,
    near: np.ndarray,
    cosines: np.ndarray,
    background: np.ndarray,
) -> np.ndarray:
    """(queries, k, 2): the distance to each of the gallery's rows in `matches`, over the crowd's and over its rival's.

    `near` and `cosines` are each query's nearest rows, best first.
    """
    near, cosines, ratios = near[:, :SHORTLIST], cosines[:, :SHORTLIST], []
    for rows in blocks(len(queries), _CELLS // ((SHORTLIST + matches.shape[1]) * max(gallery.shape[1], SHORTLIST))):
        matched = gallery[matches[rows]]
        distance = _distance(matched @ queries[rows, :, None])
        typical = np.maximum(_LEAST_TYPICAL, _distance(np.median(queries[rows] @ background.T, axis=1)))[:, None, None]
        others, apart = _distance(cosines[rows, None, :]), _distance(matched @ gallery[near[rows]].transpose(0, 2, 1))
        # What the shortlist lacks may lie just past its end.
        bound = np.minimum(typical, others[..., -1:]) if near.shape[1] < len(gallery) else typical
        rival, stranger = (
            np.where(apart > least, np.minimum(others, bound), bound).min(2, keepdims=True)
            for least in (_RIVAL * distance, (distance + typical) / 2)
        )
        crowd = np.minimum(typical, others[..., :_CROWD][..., -1:]) if near.shape[1] > _CROWD else typical
        crowd = np.maximum(crowd, np.sqrt(distance * stranger))  # where the match's identity is itself a crowd
        ratios.append(np.log(distance / np.concatenate([crowd, rival], axis=2)))
    return np.concatenate(ratios)


def _distance(cosines: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(2 - 2 * cosines, 0)) + _NOISE
