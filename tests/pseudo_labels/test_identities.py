"""The size of the neighbourhoods, under a model that tells only some identities apart."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from dlstl.pseudo_labels.identities import discover
from dlstl.recipes.settings import Clustering


def found(images, noise, seed, lenient):
    """The k1 chosen for identities of so many images, and how well its clusters agree with them.

    One identity in three is easy to tell, whatever the `noise` of the others.
    """
    rng, truth = np.random.default_rng(seed), np.arange(3000) // images
    noise = np.where(truth % 3, noise, 0.7)[:, None]
    features = rng.normal(size=(3000, 64))[truth] + noise * rng.normal(size=(3000, 64))
    settings = Clustering(eps=0.45, lenient=lenient)
    identities, scale = discover(features.astype(np.float32), np.full(3000, -1), settings, "cpu")
    return scale.k1, adjusted_rand_score(
        truth, np.where(identities.labels < 0, 3000 + np.arange(3000), identities.labels)
    )


@pytest.mark.parametrize("seed", range(2))
def test_chance_pairs_do_not_outweigh_large_identities(seed):
    (k1, agreement), (strict_k1, strict) = (found(20, 2.5, seed, lenient) for lenient in (True, False))
    assert (k1, strict_k1) == (30, 8)
    assert agreement > 2 * strict


@pytest.mark.parametrize("images", [2, 4])
@pytest.mark.parametrize("noise", [0.8, 1.5, 2.5])
def test_small_identities_get_no_larger_neighbourhoods_for_it(images, noise):
    assert found(images, noise, 0, True) == found(images, noise, 0, False)
