"""A linear head that also remembers the target: embeddings of its images, and what was concluded of each."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dlstl.models.heads.linear import LinearHead
from dlstl.models.spec import Outputs, Spec

NEIGHBOURS = 5
_SOFTNESS = 0.02  # of the step between familiar and not


class MemoryHead(LinearHead):
    """Logits over the classes, then the groups of unknown images, of which the last stands for any other.

    A remembered image gets its own probabilities back. Any other gets a blend of its neighbours' and the classifier's.
    """

    references: Tensor  # (M, D), unit rows
    conclusions: Tensor  # (M, classes + groups), probabilities
    directions: Tensor  # (classes, D): in which the source's classes lie
    typical: Tensor  # a known image's cosines with its class's direction, and with its last neighbour
    floor: Tensor  # the share of those below which an image is unfamiliar
    likeness: Tensor  # at which unfamiliar images are grouped

    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__(spec, width)
        self.groups = spec.groups
        self.register_buffer("references", torch.zeros(spec.references, width))
        self.register_buffer("conclusions", torch.zeros(spec.references, len(spec.classes) + spec.groups))
        self.register_buffer("directions", torch.zeros(len(spec.classes), width))
        self.register_buffer("typical", torch.ones(2))
        self.register_buffer("floor", torch.zeros(()))
        self.register_buffer("likeness", torch.zeros(()))

    def forward(self, outputs: Outputs, source_classifier: nn.Module) -> Tensor:
        features = F.normalize(outputs.embedding)
        known = super().forward(outputs, source_classifier).softmax(1)
        cosines, rows = (features @ self.references.T).topk(min(NEIGHBOURS, len(self.references)))
        weights = (((1.0001 - self.typical[1]) / (1.0001 - cosines.clamp(max=1))) ** 4)[:, :, None]
        votes = (weights * self.conclusions[rows]).sum(1)
        like_a_class = (features @ self.directions.T).amax(1, keepdim=True) / self.typical[0]
        like_an_image = cosines[:, :1] / self.typical[1]
        # The classifier knows no group, so where an image is more like its neighbours than any class, they say.
        unknown = votes[:, known.shape[1] :] / weights.sum(1) * ((like_an_image - like_a_class) / _SOFTNESS).sigmoid()
        own = torch.cat([known * (1 - unknown.sum(1, keepdim=True)), unknown], 1)
        blend = (own + votes) / (1 + weights.sum(1))
        unseen = ((self.floor - torch.maximum(like_a_class, like_an_image)) / _SOFTNESS).sigmoid()
        return ((1 - unseen) * blend + F.pad(unseen, (blend.shape[1] - 1, 0))).clamp(min=1e-30).log()
