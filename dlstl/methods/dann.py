"""DANN: Ganin and Lempitsky, Unsupervised Domain Adaptation by Backpropagation, 2015.

A discriminator learns to tell the domains apart, and its reversed gradient teaches the net to hide them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dlstl.data.domain import Domain
from dlstl.methods.alignment import Alignment
from dlstl.models.model import Model
from dlstl.recipes.settings import Config

_HIDDEN = 256


class DANN(Alignment):
    name = "dann"

    def __init__(self, model: Model, source: Domain, target: Domain, config: Config) -> None:
        super().__init__(model, source, target, config)
        width = config.model.projection or model.width
        self.discriminator = nn.Sequential(
            nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1)
        ).to(self.device)
        self.trained = nn.ModuleList([model, self.discriminator])

    def alignment(self, source: Tensor, target: Tensor, weight: float) -> dict[str, Tensor]:
        logits = self.discriminator(reverse_gradient(torch.cat([source, target]), weight))
        return {"domain": domain_loss(*logits.split([len(source), len(target)]))}


def reverse_gradient(values: Tensor, weight: float) -> Tensor:
    """The same values, whose gradient is multiplied by −`weight` on its way back."""
    return values.detach() - weight * (values - values.detach())


def domain_loss(source_logits: Tensor, target_logits: Tensor) -> Tensor:
    """Binary cross-entropy, with the target as the positive class. It is log 2 when the domains look alike."""
    return (F.softplus(source_logits).mean() + F.softplus(-target_logits).mean()) / 2
