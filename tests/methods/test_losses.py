"""Each loss against a value worked on paper, or against plain loops."""

from math import exp, log

import numpy as np
import pytest
import torch
from pytest import approx

from dlstl.engine.steps import learning_rate
from dlstl.graph.features import unit
from dlstl.graph.knn import nearest
from dlstl.graph.swap import transduce
from dlstl.methods.cfsm import affinities, factor_entropy, graph_loss, reconstruction_loss
from dlstl.methods.dann import domain_loss, reverse_gradient
from dlstl.methods.icm import transduce_by_icm
from dlstl.methods.losses import consistency_loss, prediction_entropy, prior_divergence
from dlstl.methods.mmd import squared_mmd
from dlstl.methods.selftrain_classes import most_confident_by_class, pseudo_label_loss
from dlstl.methods.selftrain_identities import across_cameras, nearest_by_camera
from dlstl.methods.transductive import pairwise_loss, triplet_loss
from dlstl.pseudo_labels.class_prior import evenness_of, sinkhorn_balance
from dlstl.recipes.settings import Schedule
from dlstl.tasks.classify import Classify
from dlstl.tasks.retrieve import hard_triplet

T = torch.tensor


def test_an_unknown_image_is_held_to_the_uniform_distribution():
    logits = T([[0.8, 0.2], [0.8, 0.2]]).log()
    known, unknown = -0.95 * log(0.8) - 0.05 * log(0.2), -0.5 * log(0.8) - 0.5 * log(0.2)
    assert pseudo_label_loss(logits, T([0, -1])).item() == approx((known + unknown) / 2)


def test_factor_entropy_has_no_complement_term():
    assert factor_entropy(T([[0.0, log(3)]])).item() == approx(-0.5 * log(0.5) - 0.75 * log(0.75))
    assert factor_entropy(T([[-200.0, 200.0]])).item() == approx(0)


@pytest.mark.parametrize("seed", range(3))
def test_graph_loss_is_the_weighted_sum_of_squared_edges(seed, device):
    torch.manual_seed(seed)
    features, weights = torch.randn(7, 4, device=device), affinities(torch.randn(7, 3, device=device), 2)
    edges = sum(weights[i, j] * (features[i] - features[j]).square().sum() for i in range(7) for j in range(i))
    assert graph_loss(features, weights).item() == approx(edges.item() / 7, rel=1e-4)


def test_affinities_on_a_line():
    # The squared distances to each point's nearest are 1, 1 and 4, so their mean is 2.
    near, far = exp(-1 / 2), exp(-4 / 2)
    weights = affinities(T([[0.0], [1.0], [3.0]], requires_grad=True), 1)
    assert weights.numpy() == approx(np.array([[0, near, 0], [near, 0, far], [0, far, 0]]))


def test_affinities_pass_over_pairs_that_are_kept_apart():
    cameras = T([0, 0, 1])
    weights = affinities(T([[0.0], [1.0], [3.0]]), 1, cameras[:, None] == cameras)
    assert (weights > 0).tolist() == [[False, False, True], [False, False, True], [True, True, False]]


def test_reconstruction():
    assert reconstruction_loss(T([[1.0, 2.0], [0.0, 0.0]]), T([[0.0, 0.0], [0.0, 1.0]])).item() == 3


def test_prediction_entropy_and_share_divergence():
    logits = T([[0.0, 0.0], [log(3), 0.0]])
    assert prediction_entropy(logits).item() == approx((log(2) - 0.75 * log(0.75) - 0.25 * log(0.25)) / 2)
    assert prior_divergence(logits, T([0.5, 0.5])).item() == approx(0.625 * log(1.25) + 0.375 * log(0.75), abs=1e-6)


def test_consistency_loss_sharpens_its_guide_and_leaves_it_alone():
    logits, guide = T([[log(4), 0.0]], requires_grad=True), T([[log(3), 0.0]], requires_grad=True)
    loss = consistency_loss(logits, guide)
    assert loss.item() == approx(-0.9 * log(0.8) - 0.1 * log(0.2))  # 3 to 1, squared, is 9 to 1
    loss.backward()
    assert guide.grad is None


def test_smoothed_cross_entropy():
    loss = Classify().source_loss(T([[log(3), 0.0]]), None, T([0]), 0.1)["source"]
    assert loss.item() == approx(-0.95 * log(0.75) - 0.05 * log(0.25))


def test_hard_triplet():
    # Farthest match less nearest other: 2 − 3, 2 − 1, 4 − 1 and 4 − 5.
    loss = hard_triplet(T([[0.0], [2.0], [3.0], [7.0]]), T([0, 0, 1, 1]), margin=0.5)
    assert loss.item() == approx((0 + 1.5 + 3.5 + 0) / 4)


def test_camera_loss_keeps_only_the_nearest_negatives():
    loss = across_cameras(T([[1.0, 2.0, 0.5, -3.0]]), T([[True, True, False, False]]), negatives=1)
    assert loss.item() == approx(log(exp(1) + exp(2) + exp(0.5)) - 1.5)


def test_seners_triplet_skips_rejects_and_lone_sources():
    similarities = T([[0.9, 0.2, 0.6, 5.0], [0.1, 0.8, 0.3, 5.0], [1.0, 1.0, 1.0, 1.0]], requires_grad=True)
    hinges, anchors = triplet_loss(similarities, T([0, 1, 2]), T([0, 0, 1, -1]), margin=1.0)
    assert (hinges.item(), anchors.item()) == (approx((0.6 - 0.9 + 1) + (0.8 - 0.3 + 1)), 2)
    hinges.backward()
    assert similarities.grad.tolist() == [[-1, 0, 1, 0], [0, 1, -1, 0], [0, 0, 0, 0]]


def test_seners_pairwise_term():
    target = T([[1.0, 0.0], [0.6, 0.8], [-1.0, 0.0]])
    assert pairwise_loss(target, T([[1], [0], [1]]), T([0, 1, 0])).item() == approx(0.6 + 0.6 + 0)


def test_the_most_confident_by_class_are_kept():
    kept = most_confident_by_class(np.array([0, 0, 1, 0, 0]), np.array([0.6, 0.9, 0.1, 0.8, 0.7]), 0.5)
    assert kept.tolist() == [False, True, True, True, False]


@pytest.mark.parametrize(("sizes", "bias", "expected"), [((200, 200), 1.0, 1), ((370, 30), 0.0, 0)])
def test_a_biased_classifier_is_told_from_uneven_classes(sizes, bias, expected):
    rng, truth = np.random.default_rng(0), np.repeat([0, 1], sizes)
    features = unit(np.eye(8)[truth] + rng.normal(0, 0.1, (400, 8)))
    sureness = 1 / (1 + np.exp(-(2 * (features[:, 0] - features[:, 1]) + 2 * bias)))
    probabilities = np.stack([sureness, 1 - sureness], 1)
    evenness = evenness_of(probabilities, nearest(features, k=10))
    assert evenness == expected
    assert (sinkhorn_balance(probabilities, evenness).argmax(1) == truth).all()


def test_the_rate_rises_holds_and_falls():
    schedule = Schedule(lr=2, warmup=0.1, decay=0.4)
    assert [learning_rate(schedule, at) for at in (0.05, 0.3, 0.8, 1)] == approx([1, 2, 1, 0])


def test_online_centres_are_the_best_of_the_best_cameras():
    likeness = torch.tensor([[0.9, 0.8, 0.3, 0.5, 0.4], [0.1, 0.2, 0.6, -0.1, 0.7]])
    chosen = nearest_by_camera(likeness, torch.tensor([0, 0, 1, 1, 2]), 3, 2)
    assert chosen.int().tolist() == [[1, 0, 0, 1, 0], [0, 0, 1, 0, 1]]


def test_danns_gradient_is_reversed_and_its_values_are_not():
    values = T([log(3), log(3)], requires_grad=True)
    loss = domain_loss(*reverse_gradient(values, 0.5))
    assert loss.item() == approx(-(log(0.25) + log(0.75)) / 2)
    loss.backward()
    assert values.grad.tolist() == approx([-0.5 * 0.75 / 2, 0.5 * 0.25 / 2])


def test_mmd_of_two_points():
    # Their squared distance is twice the mean over all four pairs.
    expected = sum(2 - 2 * exp(-2 / bandwidth) for bandwidth in (0.25, 0.5, 1, 2, 4))
    assert squared_mmd(T([[0.0]]), T([[3.0]])).item() == approx(expected)
    assert squared_mmd(torch.eye(3), torch.eye(3).flip(0)).item() == approx(0, abs=1e-6)


@pytest.mark.parametrize("reject_cost", [None, 0.4])
def test_icm_finds_nearly_the_labels_that_the_swap_does(reject_cost):
    rng, truth = np.random.default_rng(0), np.arange(256) % 4
    graph = nearest(unit(np.eye(8)[truth] + rng.normal(0, 0.3, (256, 8))), k=4)
    votes = np.array([rng.dirichlet(0.4 + 2 * np.eye(4)[label]) for label in truth], np.float32)
    alone, swapped = (transduce(votes, graph, smoothness=each, reject_cost=reject_cost) for each in (0, 0.02))
    found = transduce_by_icm(T(votes), T(graph.indices).long(), 0.02 * T(graph.similarities), reject_cost).numpy()
    assert (found != swapped).sum() < (alone != swapped).sum() / 4
