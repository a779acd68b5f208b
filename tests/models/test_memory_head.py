import pytest
import torch
import torch.nn.functional as F

from dlstl.models.heads.memory import MemoryHead
from dlstl.models.spec import Outputs, Spec
from dlstl.recipes.settings import Net


@pytest.mark.parametrize("unknown", [True, False])
def test_an_image_in_a_loose_group_is_unknown_if_its_neighbours_are(unknown):
    """Its neighbours' cosines are 0.9 where a known image's are 0.99, so the classifier far outweighs them."""
    spec = Spec(task="classify", net=Net(), head="memory", source_classes=("a", "b"), references=5, groups=2)
    head, classifier = MemoryHead(spec, 6), torch.nn.Linear(6, 2, bias=False)
    head.references.copy_(F.pad(0.19**0.5 * torch.eye(5), (1, 0), value=0.9))
    head.conclusions.copy_(torch.tensor([0.0, 0, 1, 0] if unknown else [0.0, 1, 0, 0]))
    head.typical.fill_(0.99)
    head.floor.fill_(0.5)
    image = torch.eye(6)[:1]
    with torch.no_grad():
        classifier.weight.copy_(20 * torch.eye(2, 6))
        probabilities = head(Outputs(image, image, image), classifier).exp()[0]
    assert probabilities.tolist() == pytest.approx([0, 0, 1, 0] if unknown else [1, 0, 0, 0], abs=1e-3)
