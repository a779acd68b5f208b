"""Losses that several methods share. Each is a pure function of tensors."""

import torch.nn.functional as F
from torch import Tensor


def prediction_entropy(logits: Tensor) -> Tensor:
    """How undecided the classifier is, on average. `logits` is (batch, classes)."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()


def consistency_loss(logits: Tensor, guide: Tensor) -> Tensor:
    """Cross-entropy against the `guide`'s probabilities, squared to sharpen them. The guide learns nothing from it."""
    return F.cross_entropy(logits, (2 * guide.detach()).softmax(1))


def prior_divergence(logits: Tensor, class_prior: Tensor) -> Tensor:
    """KL divergence of the batch's mean prediction from the expected `class_prior`, (classes,)."""
    mean = logits.softmax(1).mean(0).clamp(min=1e-8)
    return (mean * (mean.log() - class_prior.clamp(min=1e-8).log())).sum()
