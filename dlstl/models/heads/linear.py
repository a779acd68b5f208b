"""Linear classifiers, trained with the net."""

import torch
from torch import Tensor, nn

from dlstl.models.spec import Outputs, Spec
from dlstl.tasks.registry import task_named


class LinearHead(nn.Module):
    """The source's classifier where the target shares its classes, and another for the classes that are new."""

    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__()
        self.target_classifier = classifier(spec.net.factors or width, len(spec.target_classes))
        self.adds, self.temperature = bool(spec.target_classes), spec.temperature
        self.shares_classes = task_named(spec.task).shares_classes and bool(spec.source_classes)

    def forward(self, outputs: Outputs, source_classifier: nn.Module) -> Tensor:
        layers = [source_classifier] * (self.shares_classes or not self.adds) + [self.target_classifier] * self.adds
        return torch.cat([layer(outputs.factor_logits) for layer in layers], 1) / self.temperature


def classifier(width: int, classes: int) -> nn.Module:
    if not classes:
        return nn.Identity()
    layer = nn.Linear(width, classes, bias=False)
    nn.init.normal_(layer.weight, std=0.01)
    return layer
