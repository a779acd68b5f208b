"""The heads by name. Each is built from a `Spec` and the embedding's width."""

from collections.abc import Callable

from torch import nn

from dlstl.models.heads.linear import LinearHead
from dlstl.models.heads.memory import MemoryHead
from dlstl.models.heads.votes import VotingHead
from dlstl.models.spec import Spec

HEADS: dict[str, Callable[[Spec, int], nn.Module]] = {"linear": LinearHead, "memory": MemoryHead, "votes": VotingHead}
