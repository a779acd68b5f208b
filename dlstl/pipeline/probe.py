"""Whether a frozen encoder suits the data, or a net should be trained. Only the source's labels are asked."""

from dataclasses import dataclass

import numpy as np
import torch

from dlstl.data.cache import decoded
from dlstl.data.samplers import rank_in_group
from dlstl.data.table import Data
from dlstl.graph.features import unit
from dlstl.inference.predictor import Predictor
from dlstl.metrics.retrieval import scorable, score_retrieval
from dlstl.recipes.presets import IDENTITIES, LIGHT_ENCODER

_EMBEDDED, _DRAWN = 200, 3000  # source images, for an encoder and for the gradient histograms
_GOOD_ENOUGH = 0.1  # an error at which no encoder need be downloaded
_MENDABLE = 0.4  # an error in mAP from which the closed form does better than a trained net
_SIDE, _CELL, _BINS = 28, 4, 8


@dataclass(frozen=True)
class Choice:
    frozen: bool
    why: str


def for_small_images(source: Data, device: torch.device) -> Choice:
    """Gradient histograms stand for a net from scratch: where they do well, shapes decide, and the net does better."""
    drawn = _of_whole_labels(source, _DRAWN, 10)
    if drawn is None:
        return Choice(False, "The source has no two images of a class, by which to try a pretrained encoder.")
    pixels = np.concatenate(list(decoded(drawn, (_SIDE, _SIDE))))
    shapes = held_out_error(gradient_histograms(pixels), drawn.codes("label"))
    why = f"On held-out source images, a linear classifier of edges gets {1 - shapes:.0%} right"
    if shapes <= _GOOD_ENOUGH:
        return Choice(False, f"{why}.")
    few = _of_whole_labels(drawn, _EMBEDDED, 10)
    assert few is not None
    encoder = held_out_error(_embedded(LIGHT_ENCODER, few, device), few.codes("label"))
    # Few classes are easier than many, so the edges are scored again on the same ones.
    same = np.isin(drawn.column("label"), few.distinct("label"))
    shapes = held_out_error(gradient_histograms(pixels[same]), drawn.take(same).codes("label"))
    why = f"On held-out source images, edges get {1 - shapes:.0%} right, and a pretrained encoder {1 - encoder:.0%}."
    return Choice(encoder < 0.8 * shapes, why)


def for_identities(source: Data, device: torch.device) -> Choice | None:
    """Fine-tuning is expected to halve its net's error. None if the source has no matches to score."""
    rows = _of_whole_labels(source, _EMBEDDED, 25)
    if rows is None or IDENTITIES.model is None:
        return None
    labels, ids, cameras = rows.codes("label"), np.arange(len(rows)), rows.codes("camera")
    protocol = {"query_ids": ids, "gallery_ids": ids, "query_cameras": cameras, "gallery_cameras": cameras}
    if not scorable(labels, labels, **protocol).any():
        protocol = {"query_ids": ids, "gallery_ids": ids}
    embedded = (_embedded(name, rows, device) for name in (LIGHT_ENCODER, IDENTITIES.model.backbone))
    frozen, tuned = (1 - score_retrieval(each, each, labels, labels, **protocol).map / 100 for each in embedded)
    why = f"On source identities, mAP is {1 - frozen:.0%} for a frozen ViT, and {1 - tuned:.0%} for the net to train."
    return Choice(frozen <= max(_MENDABLE, tuned / 2 + _GOOD_ENOUGH), why)


def gradient_histograms(pixels: np.ndarray) -> np.ndarray:
    """HOG (Dalal and Triggs 2005) of (N, H, W, 3) images, as unit rows."""
    down, across = np.gradient(pixels.mean(3, dtype=np.float32), axis=(1, 2))
    angles, strengths = np.arctan2(down, across) * (_BINS / np.pi), np.hypot(down, across)
    cells = []
    for centre in range(_BINS):
        votes = strengths * np.maximum(0, 1 - np.abs((angles - centre + _BINS / 2) % _BINS - _BINS / 2))
        cells.append(votes.reshape(len(pixels), _SIDE // _CELL, _CELL, _SIDE // _CELL, _CELL).sum((2, 4)))
    return unit(np.sqrt(np.stack(cells, 1)).reshape(len(pixels), -1))


def held_out_error(features: np.ndarray, labels: np.ndarray) -> float:
    """The leave-one-out error of ridge regression, which has a closed form."""
    features = np.column_stack([unit(features - features.mean(0)), np.ones(len(features))])
    goal = np.eye(labels.max() + 1)[labels]
    solved = np.linalg.solve(features.T @ features + np.eye(features.shape[1]), features.T)
    leverage = (features * solved.T).sum(1, keepdims=True)
    return float(((features @ (solved @ goal) - leverage * goal).argmax(1) != labels).mean())


def _of_whole_labels(source: Data, count: int, fewest_labels: int) -> Data | None:
    """About `count` rows, with several of each label. None if fewer than two labels have two rows."""
    rng, labels = np.random.default_rng(0), source.codes("label")
    sizes = np.bincount(labels)
    if (sizes > 1).sum() < 2:
        return None
    each = count // min(fewest_labels, (sizes > 1).sum())
    rows = np.flatnonzero((rank_in_group(labels, rng.random(len(labels))) < each) & (sizes[labels] > 1))
    return source.take(rows[np.argsort(rng.permutation(len(sizes))[labels[rows]], kind="stable")][:count])


def _embedded(backbone: str, rows: Data, device: torch.device) -> np.ndarray:
    return Predictor.of_backbone(backbone, rows, device.type)(rows).features
