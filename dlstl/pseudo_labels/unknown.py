"""Which images are of no known class, under a frozen encoder.

An image of an unknown class matches its best class only as well as a known image matches its second best. So unknown
images gather at that null level, and show as a second mode in the target's scores, or as more than a tail could hold.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dlstl.blocks import blocks
from dlstl.data.samplers import rank_in_group
from dlstl.graph.features import unit
from dlstl.pseudo_labels.alignment import Examples, sums_by, thinned
from dlstl.pseudo_labels.prototypes import Spreader
from dlstl.pseudo_labels.self_training import MOST_OVERLAP, Transduced

_SMOOTHING = 0.85
_GRID = np.linspace(-0.3, 1.6, 96)
_LONGEST_TAIL = 0.15  # the share of known images that may reach the null level


@dataclass(frozen=True)
class Novelty:
    """For each image, smoothed over the graph, and measured against each class's core: its best matches."""

    score: np.ndarray  # 0 at the cores' cosine with their class's examples, and 1 at that with the next class's
    shortfall: np.ndarray  # 0 there too, and 1 at a cosine of zero
    raw_shortfall: np.ndarray  # the same in the encoder's own space, where junk stands out better
    raw_score: np.ndarray  # and `score` in that space
    raw_distance: np.ndarray  # the logarithm of the distance there, over the cores'
    from_core: np.ndarray  # the distance from its class's core, over that of any image from any core


def measure_novelty(sources: Sequence[Examples], target: np.ndarray, found: Transduced) -> Novelty:
    guess, n_classes, directions = found.top.guess, found.top.n_classes, unit(found.directions)
    smooth = Spreader(found.neighbours, _SMOOTHING, np.full(len(guess), -1)).values
    own, other = smooth(_raw_cosines(sources, target, guess, n_classes)).T
    core = rank_in_group(guess, -own) <= np.minimum(np.bincount(guess)[guess] / 4, len(guess) / n_classes / 3)
    cores = unit(sums_by(guess[core], target[core], n_classes))
    aligned, to_core = smooth(
        np.column_stack([_along(found.features, directions, guess), _along(target, cores, guess)])
    ).T

    sample = thinned(np.flatnonzero(core), 512)
    rivals = found.features[sample] @ directions.T
    rivals[np.arange(len(sample)), guess[sample]] = -1
    usual, null = max(float(np.quantile(aligned[core], 0.8)), 1e-3), max(0.0, float(np.median(rivals.max(1))))
    typical = max(float(np.quantile(own[core], 0.6)), 1e-3)
    gap = max(typical - np.median(other[core]), np.subtract(*np.quantile(own, (0.75, 0.25))), 1e-6)
    spacing = max(1 - float(cores[guess[sample]].mean(0) @ target.mean(0)), 1e-3)
    return Novelty(
        score=((usual - aligned) / max(usual - null, usual / 4)).clip(-0.3, 1.5),
        shortfall=(1 - aligned / usual).clip(-0.1, 1),
        raw_shortfall=(1 - own / typical).clip(-0.3, 1.5),
        raw_score=((typical - own) / gap).clip(-0.3, 2),
        raw_distance=np.log((1.001 - own) / (1.001 - typical)).clip(-0.3, 1.5),
        from_core=((1 - to_core) / spacing).clip(0, 1.2),
    )


def unknown_rows(novelty: Novelty, overlap: float, n_classes: int) -> np.ndarray:
    """A mask: the crowd at the null level, images that lie far beyond it, and junk that is unlike the whole source."""
    score = novelty.score + 0.15 * (novelty.raw_distance - 0.5)
    mode = second_mode(score, lowest=0.5, peak=0.78, depth=0.6, bandwidth=0.06)
    mode = _if_the_encoder_agrees(mode, novelty)
    far = score + 0.5 * (novelty.from_core - 0.5)
    if (far > 0.9).mean() > max(_LONGEST_TAIL + len(far) ** -0.5, mode.mean() / 0.8):
        mode |= _if_the_encoder_agrees(far > 0.85, novelty)
    beyond = (novelty.score > 1.2) & (4 * novelty.shortfall + novelty.raw_distance + novelty.from_core > 3.9)
    junk = second_mode(novelty.raw_shortfall, lowest=0.15, peak=0.3, depth=0.3, bandwidth=0.03)
    junk &= (novelty.raw_distance > 0.6) & ((novelty.score > 0.7) | (overlap >= MOST_OVERLAP))
    return (mode | (beyond & (n_classes > 2))) & (overlap < MOST_OVERLAP) | junk


def _if_the_encoder_agrees(mask: np.ndarray, novelty: Novelty) -> np.ndarray:
    """`mask`, or none of it if those images match as well as the others before alignment."""
    if mask.all() or not mask.any():
        return np.zeros_like(mask)
    score, distance = (each[mask].mean() - each[~mask].mean() for each in (novelty.raw_score, novelty.raw_distance))
    return mask & (score >= 0.35) & (distance >= 0.26)


def second_mode(values: np.ndarray, *, lowest: float, peak: float, depth: float, bandwidth: float) -> np.ndarray:
    """A mask of the values above the deepest valley of their kernel density, if it has one.

    The valley must lie above `lowest`, under `depth` of the height on both sides, with the upper mode from `peak` on.
    """
    sample = thinned(values, 20_000)
    bandwidth *= max(1, (300 / len(values)) ** 0.2)
    density = np.exp(-0.5 * ((_GRID[:, None] - sample) / bandwidth) ** 2).sum(1)
    above = np.maximum.accumulate(np.where(peak <= _GRID, density, 0)[::-1])[::-1]
    # Half an image is added to both, so that a lone outlier is no mode.
    ratio = np.where(
        lowest <= _GRID, (density + 0.5) / (np.minimum(above, np.maximum.accumulate(density)) + 0.5), np.inf
    )
    floor = np.flatnonzero(ratio <= ratio.min() + 0.02)
    return (values > _GRID[floor[(len(floor) - 1) // 2]]) & (ratio.min() < depth)


def _along(features: np.ndarray, directions: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Each row's product with its own class's direction."""
    return np.concatenate([(features[rows] * directions[guess[rows]]).sum(1) for rows in blocks(len(guess), 8192)])


def _raw_cosines(sources: Sequence[Examples], target: np.ndarray, guess: np.ndarray, n_classes: int) -> np.ndarray:
    """(N, 2): the cosine with the guessed class's mean, and the best with any other's.

    A class takes its mean from the first source that has it. Later sources' cosines are moved to the first's level.
    """
    means, offsets, centre = (
        np.zeros((n_classes, target.shape[1]), np.float32),
        np.zeros(n_classes, np.float32),
        target.mean(0),
    )
    level = (unit(sources[0].means()) @ centre).mean()
    for source in reversed(sources):
        means[source.classes] = unit(source.means())
        offsets[source.classes] = level - (means[source.classes] @ centre).mean()
    result = np.empty((len(target), 2), np.float32)
    for rows in blocks(len(target), 2**22 // n_classes):
        cosines, places = (
            np.minimum(target[rows] @ means.T + offsets, 1),
            (np.arange(rows.stop - rows.start), guess[rows]),
        )
        own, cosines[places] = cosines[places], -1
        result[rows] = np.column_stack([own, cosines.max(1)])
    return result
