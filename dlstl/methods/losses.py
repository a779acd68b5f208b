"""Losses that several methods share. Each is a pure function of tensors."""

import torch
import torch.nn.functional as F
from torch import Tensor


def supervised(logits: Tensor, features: Tensor | None, labels: Tensor) -> dict[str, Tensor]:
    """Smoothed cross-entropy, and for retrieval, which passes `features`, a triplet loss."""
    terms = {"source": F.cross_entropy(logits, labels, label_smoothing=0.1)}
    return terms if features is None else {**terms, "triplet": hard_triplet(features, labels)}


def hard_triplet(features: Tensor, labels: Tensor, margin: float = 0.3) -> Tensor:
    """Each image's farthest match should be nearer than its nearest non-match. `features` is (batch, D)."""
    squares = features.square().sum(1)
    distances = (squares[:, None] + squares - 2 * features @ features.T).clamp(min=1e-12).sqrt()
    same = labels[:, None] == labels
    farthest = distances.masked_fill(~same, 0).amax(1)
    nearest = distances.masked_fill(same, torch.inf).amin(1)
    return F.relu(farthest - nearest + margin).mean()


def prediction_entropy(logits: Tensor) -> Tensor:
    """How undecided the classifier is, on average. `logits` is (batch, classes)."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()


def disagreement(logits: Tensor, guide: Tensor) -> Tensor:
    """Cross-entropy against the `guide`'s probabilities, squared to sharpen them. The guide learns nothing from it."""
    return F.cross_entropy(logits, (2 * guide.detach()).softmax(1))


def share_divergence(logits: Tensor, shares: Tensor) -> Tensor:
    """KL divergence of the batch's mean prediction from the expected class `shares`, (classes,)."""
    mean = logits.softmax(1).mean(0).clamp(min=1e-8)
    return (mean * (mean.log() - shares.clamp(min=1e-8).log())).sum()
