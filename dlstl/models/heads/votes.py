"""The k-NN vote of Sener et al., among source embeddings that the model keeps."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dlstl.models.spec import Outputs, Spec


class VotingHead(nn.Module):
    references: Tensor
    reference_labels: Tensor

    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__()
        self.voters, self.classes = min(spec.transduction.voters, spec.references), len(spec.classes)
        self.register_buffer("references", torch.zeros(spec.references, width))
        self.register_buffer("reference_labels", torch.zeros(spec.references, dtype=torch.int64))

    def forward(self, outputs: Outputs, _source_classifier: nn.Module) -> Tensor:
        """The logarithm of each class's share of the votes."""
        voters = (outputs.embedding @ self.references.T).topk(self.voters).indices
        return F.one_hot(self.reference_labels[voters], self.classes).float().mean(1).clamp(min=1e-30).log()
