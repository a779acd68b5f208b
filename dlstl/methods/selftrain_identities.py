"""`selftrain` for `retrieve`: cluster the target, and pull each image towards its cluster in every camera."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from dlstl.data.samplers import by_identity
from dlstl.errors import RunError
from dlstl.methods.identities import discover_several
from dlstl.methods.method import Method, Signs
from dlstl.models.inference import calibrate, embed
from dlstl.recipes.settings import Clustering, Share


class SelfTrainIdentities(Method):
    class Options(Clustering):
        temperature: PositiveFloat = 0.05
        """Of the contrastive losses."""
        momentum: Share = 0.2
        """The weight of a centre's old value when a batch moves it."""
        negatives: PositiveInt = 50
        """How many of other clusters' camera centres, the nearest, an image is pushed from."""
        cameras: NonNegativeFloat = 1.0
        """The weight of the loss against camera centres, beside that against cluster centres."""

    def start_round(self, index: int, rng: Generator) -> Signs:
        cameras = self.target.cameras
        calibrate(self.model, self.target, rng)
        features = embed(self.model, self.target).features
        found = discover_several(features, cameras, self.options, str(self.device))
        self.labels, inside = found.labels, found.labels >= 0
        clusters = int(self.labels.max()) + 1
        if clusters < 2:
            raise RunError(
                f"Clustering found {clusters} identities among {len(features):,} target images, even on the smallest "
                "neighbourhoods. The images may be too few, or all alike."
            )
        pairs, views = np.unique(np.stack([self.labels, cameras], 1)[inside], axis=0, return_inverse=True)
        self.views = np.full(len(features), -1)
        self.views[inside] = views.ravel()
        self.view_labels = self.tensor(pairs[:, 0])
        members = self.tensor(features[inside])
        self.centres = _means(members, self.tensor(self.labels[inside]), clusters)
        self.view_centres = _means(members, self.tensor(self.views[inside]), len(pairs))
        self.batches = by_identity(self.labels, cameras, self.schedule.batch, self.schedule.instances, rng)
        return {
            "clusters": clusters,
            "outliers": float(1 - inside.mean()),
            "cameras_per_cluster": len(pairs) / clusters,
            "search": found.search,
        }

    def loss(self, progress: float) -> dict[str, Tensor]:
        options, rows = self.options, next(self.batches)
        labels, views = self.tensor(self.labels[rows]), self.tensor(self.views[rows])
        features = F.normalize(self.see(self.target, rows).embedding)
        terms = {"cluster": F.cross_entropy(features @ self.centres.T / options.temperature, labels)}
        if options.cameras and len(self.view_centres) > len(self.centres):
            logits = features @ self.view_centres.T / options.temperature
            own = labels[:, None] == self.view_labels
            terms["camera"] = options.cameras * across_cameras(logits, own, options.negatives)
        self.centres = _moved(self.centres, features.detach(), labels, options.momentum)
        self.view_centres = _moved(self.view_centres, features.detach(), views, options.momentum)
        return terms


def across_cameras(logits: Tensor, own: Tensor, negatives: int) -> Tensor:
    """Cross-entropy shared among an image's `own` camera centres, against the nearest others (Wang et al. 2021).

    `logits` and the mask `own` are (batch, centres).
    """
    others = logits.masked_fill(own, -torch.inf).topk(min(negatives, logits.shape[1])).values
    total = torch.cat([logits.masked_fill(~own, -torch.inf), others], dim=1).logsumexp(1)
    return (total - (logits * own).sum(1) / own.sum(1)).mean()


def _means(features: Tensor, groups: Tensor, count: int) -> Tensor:
    return F.normalize(features.new_zeros(count, features.shape[1]).index_add_(0, groups, features))


def _moved(centres: Tensor, features: Tensor, groups: Tensor, momentum: float) -> Tensor:
    """The centres, with those in the batch drawn towards the mean of their images in it."""
    means = F.normalize((groups[:, None] == groups).float() @ features)
    return centres.index_copy(0, groups, F.normalize(means.lerp(centres[groups], momentum)))
