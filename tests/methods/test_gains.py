"""Each method gains on a shift that it should be able to undo, and by more than new BatchNorm statistics would."""

from statistics import mean
from unittest.mock import patch

import numpy as np
import pytest
import torch
from made import blobs, two_views

import dlstl
from dlstl.methods import cfsm
from dlstl.methods.selftrain_identities import SelfTrainIdentities
from dlstl.models.files import load_model
from dlstl.reporting import page
from dlstl.reporting.sections import sections
from dlstl.runs.folder import Run

SETTINGS = {
    "pretrain": {"rounds": 1, "steps": 60, "batch": 64},
    "adapt": {"rounds": 3, "steps": 20, "fewest_steps": 20, "batch": 64, "lr": 3e-3},
    "model.aligned": False,
    "predictions": False,
}


def shifted_classes(seed):
    """In the target, each class has moved towards another, and gained a mark that the source never showed."""
    rng, classes, marks = np.random.default_rng(seed), np.arange(240) % 4, np.eye(16)
    moved = 0.6 * marks[:4] + 0.35 * np.roll(marks[:4], 1, 0) + marks[4:8]
    for name, centres in ("s", marks), ("t", moved):
        features = centres[classes] + rng.normal(0, 0.15, (240, 16))
        np.savez(name, features=features.astype(np.float32), labels=np.array(list("abcd"))[classes])


def people_in_tinted_cameras(seed):
    """Only the target's cameras each add an offset of their own."""
    rng, people, cameras = np.random.default_rng(seed), np.arange(240) // 8, np.arange(240) % 4
    for name, tint in ("s", 0), ("t", 1):
        features = rng.normal(size=(30, 16))[people] + tint * rng.normal(size=(4, 16))[cameras]
        features = (features + rng.normal(0, 0.4, (240, 16))).astype(np.float32)
        np.savez(name, features=features, labels=np.char.add(name, people.astype(str)), cameras=cameras)


@pytest.mark.parametrize(
    ("method", "make", "score"),
    [
        *((method, shifted_classes, "accuracy") for method in ("cfsm", "transductive", "dann", "mmd")),
        *((method, people_in_tinted_cameras, "map") for method in ("selftrain", "cfsm")),
    ],
)
def test_it_beats_source_only_and_a_run_that_learns_nothing(method, make, score):
    gains = []
    for seed in range(2):
        make(seed)
        adapted, idle = (
            dlstl.adapt("s.npz", "t.npz", method=method, settings=SETTINGS | more, device="cpu")
            for more in ({}, {"adapt.lr": 1e-9, "adapt.rounds": 1})
        )
        gains.append(adapted.metrics[score] - max(adapted.source_only[score], idle.metrics[score]))
    assert mean(gains) > 3


@pytest.mark.parametrize(("variant", "built_on", "moves_factors"), [("full", 6, False), ("classic-graph", 16, True)])
@pytest.mark.parametrize("groups", [0, 4])
def test_cfsms_graph_is_built_on_one_layer_and_smooths_the_other(variant, built_on, moves_factors, groups, monkeypatch):
    """There are 16 features and 6 factors. A loss on the features cannot reach the factor layer, which lies above."""
    shifted_classes(0)
    widths, reached, affinities, loss = set(), set(), cfsm.affinities, cfsm.CFSM.loss

    def watched(self, progress):
        terms = loss(self, progress)
        layers = self.model.neck.weight, self.model.factors.weight
        gradients = torch.autograd.grad(terms["graph"], layers, retain_graph=True, materialize_grads=True)
        reached.add(tuple(bool(gradient.any()) for gradient in gradients))
        return terms

    monkeypatch.setattr(cfsm, "affinities", lambda at, *more: widths.add(at.shape[1]) or affinities(at, *more))
    monkeypatch.setattr(cfsm.CFSM, "loss", watched)
    settings = {"model.factors": 6, "method.variant": variant, "method.groups": groups}
    dlstl.adapt("s.npz", "t.npz", method="cfsm", settings=settings, smoke=True)
    assert (widths, reached) == ({built_on}, {(True, moves_factors)})


def test_an_unlinked_track_is_pushed_only_from_what_its_own_camera_saw(monkeypatch):
    blobs("s", np.repeat(range(8), 8), width=128)
    features, _, cameras = two_views(150, (3, 3), view=3)
    np.savez("t", features=features, cameras=cameras)
    loss, pushed_from = SelfTrainIdentities.loss, []

    def watched(self, progress):
        seen = [set(self.target.cameras[self.pseudo_labels == cluster]) for cluster in range(len(self.centres))]
        rows = np.flatnonzero(self.pseudo_labels == seen.index({0}))
        with patch.multiple(self, next_rows=lambda: (rows, rows), centres=self.centres.clone().requires_grad_()):
            self.last_batch = None
            (gradient,) = torch.autograd.grad(loss(self, progress)["cluster"], self.centres)
        pushed_from.append({frozenset(seen[cluster]) for cluster in gradient.any(1).nonzero()[:, 0]})
        assert {1} in seen
        return loss(self, progress)

    monkeypatch.setattr(SelfTrainIdentities, "loss", watched)
    settings = {"pretrain.steps": 2, "adapt": {"rounds": 1, "steps": 1}, "method.source": 0}
    dlstl.adapt("s.npz", "t.npz", task="retrieve", settings=settings, device="cpu")
    assert pushed_from == [{frozenset({0}), frozenset({0, 1})}]


def test_a_source_regs_run_adds_the_papers_third_histogram():
    shifted_classes(0)
    runs = [
        dlstl.adapt("s.npz", "t.npz", method="cfsm", settings={"method.variant": variant}, smoke=True).run
        for variant in ("full", "source-regs")
    ]
    groups = dlstl.report(runs).groups
    with patch("dlstl.reporting.figures.tsne"):
        found = {each.name: each for each in sections(Run(runs[0]), page._source_regs(groups[0], groups))}
    titles = [axes.get_title() for axes in found["factors"].figure.axes]
    assert titles == ["Source only", "Source with entropy", "This model"]


@pytest.mark.parametrize("normalise", [True, False])
def test_the_transductive_model_votes_by_the_similarity_it_was_trained_on(normalise):
    shifted_classes(0)
    run = dlstl.adapt("s.npz", "t.npz", method="transductive", settings={"method.normalise": normalise}, smoke=True).run
    lengths = load_model(Run(run).model_file).head.references.norm(dim=1)
    assert torch.allclose(lengths, torch.ones(1)) == normalise


@pytest.mark.parametrize("method", ["transductive", "dann"])
def test_a_share_of_votes_is_not_passed_off_as_an_estimate_of_accuracy(method):
    shifted_classes(0)
    result = dlstl.adapt("s.npz", "t.npz", method=method, smoke=True)
    estimates = [
        result.estimate,
        *(verb(result.run, target="t.npz").estimate for verb in (dlstl.transduce, dlstl.evaluate)),
    ]
    assert [each is None for each in estimates] == [method == "transductive"] * 3
    assert (
        "<html" in dlstl.report(result.run).render("html") and "<html" in dlstl.review(result.run, target="t.npz").html
    )
