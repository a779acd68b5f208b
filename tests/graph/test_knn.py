"""Every search against a full float64 sort."""

import logging
import subprocess
import sys
from unittest.mock import Mock, create_autospec

import faiss
import numpy as np
import pytest
import torch
from fake_cuda import fake_cuda

from dlstl.errors import InputError
from dlstl.graph import approximate, exact, gpu, knn
from dlstl.graph.features import unit
from dlstl.graph.knn import nearest
from dlstl.graph.vote import vote


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch, caplog):
    monkeypatch.setattr(exact, "TILE", 600)
    monkeypatch.setattr(knn, "GPU_WORK", 0)
    caplog.set_level(logging.INFO, "dlstl")
    yield
    gpu.faiss_loads.cache_clear()
    gpu.faiss_works.cache_clear()
    gpu._resources.cache_clear()


@pytest.fixture
def card():
    with fake_cuda():
        yield


def all_similarities(queries, base=None):
    similarities = queries.astype(float) @ (queries if base is None else base).astype(float).T
    if base is None:
        np.fill_diagonal(similarities, -np.inf)
    return similarities


def assert_exact(found, k, queries, base=None):
    similarities = all_similarities(queries, base)
    best = -np.sort(-similarities)[:, :k]
    np.testing.assert_allclose(found.similarities, best, atol=1e-6)
    np.testing.assert_allclose(np.take_along_axis(similarities, found.indices, 1), best, atol=1e-6)
    assert found.indices.min() >= 0
    assert np.diff(np.sort(found.indices)).all()


@pytest.mark.parametrize("k", [1, 2, 30, 1000])
def test_exact_search(identities, k):
    features, _ = identities(130, 10)
    assert_exact(nearest(features, k=k), k, features)
    assert_exact(nearest(features[:77], features[77:], k=k), k, features[:77], features[77:])


def test_ties_go_to_the_lower_row():
    features = np.random.default_rng(0).choice([-0.5, 0.5], (1300, 4))
    assert np.array_equal(
        nearest(features, k=200).indices, np.argsort(-all_similarities(features), kind="stable")[:, :200]
    )


@pytest.mark.parametrize("kind", ["spread", "shared mean", "closer than bfloat16 resolves", "duplicates"])
def test_the_bfloat16_shortlist_loses_no_neighbour(identities, monkeypatch, kind):
    monkeypatch.setattr(knn, "bfloat16_pays", lambda *_: True)
    features = {
        "spread": identities(70, 10)[0],
        "shared mean": unit(identities(70, 10)[0] + 1),
        "closer than bfloat16 resolves": identities(5, 140, noise=0.02)[0],
        "duplicates": identities(5, 140, noise=0)[0],
    }[kind]
    found = nearest(features, k=10)
    assert "bfloat16" in found.search
    assert_exact(found, 10, features)
    assert_exact(nearest(features[:50], features[50:], k=10), 10, features[:50], features[50:])


def test_k_is_clamped():
    assert_exact(nearest(np.eye(5), k=20), 4, np.eye(5))
    assert nearest(np.eye(5), np.eye(5), k=20).indices.shape == (5, 5)
    assert nearest(np.ones((1, 1)), k=20).indices.shape == (1, 0)


@pytest.mark.parametrize("exact_pairs", [np.inf, 0])
def test_duplicates_have_no_self_edge(exact_pairs):
    features = np.eye(2)[[0] * 6 + [1]]
    assert_exact(nearest(features, k=3, exact_pairs=exact_pairs), 3, features)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1.0], [np.nan]],), "row 1"),
        ((np.eye(2), np.eye(3)), "widths differ"),
        ((np.empty((0, 3)),), "not empty"),
        (([[1e30], [1e30]],), "length one"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        nearest(*arguments, k=1)


def test_the_approximate_search_is_announced_and_has_the_recall_it_claims(identities, caplog, monkeypatch):
    monkeypatch.setattr(approximate, "PROBES_AT_ONCE", 10_000)
    features, _ = identities(150, 20, width=16)
    found, similarities = nearest(features, k=20, exact_pairs=0), all_similarities(features)
    true_scores = np.take_along_axis(similarities, found.indices, 1)
    recall = np.mean(true_scores >= np.sort(similarities)[:, -20, None])
    np.testing.assert_allclose(found.similarities, true_scores, atol=1e-6)
    assert (np.diff(found.similarities) <= 0).all()
    assert 0.93 < recall < 1
    assert float(found.search.split()[-1].rstrip(")")) == pytest.approx(recall, abs=0.015)
    assert "approximate" in caplog.text
    assert np.array_equal(found.indices, nearest(features, k=20, exact_pairs=0).indices)


def test_a_query_whose_cells_are_too_small_is_searched_exactly(identities, monkeypatch):
    monkeypatch.setattr(approximate, "RECALL", 0)
    features, _ = identities(20, 20)
    assert_exact(nearest(features, k=200, exact_pairs=0), 200, features)


def test_a_broken_faiss_gives_one_notice_and_the_same_neighbours(identities, monkeypatch, tmp_path, caplog, card):
    (tmp_path / "faiss.py").write_text("raise RuntimeError('no libcublas')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "faiss")
    gpu.faiss_loads.cache_clear()
    features, _ = identities(10, 10)
    for device in "cuda", "cpu":
        assert_exact(nearest(features, k=5, device=device, exact_pairs=0), 5, features)
    assert len(caplog.records) == 1
    assert "no libcublas" in caplog.text


@pytest.mark.parametrize(
    ("trial", "seconds", "reason"),
    [
        ("import os; os.write(2, b'no kernel image'); os._exit(134)", 60, "no kernel image"),
        ("import time; time.sleep(60)", 0.1, "no answer"),
    ],
)
def test_where_faiss_dies_or_hangs_torch_searches(trial, seconds, reason, identities, monkeypatch, caplog, card):
    monkeypatch.setattr(gpu, "TRIAL", trial)
    monkeypatch.setattr(gpu, "TRIAL_SECONDS", seconds)
    monkeypatch.setattr(gpu, "BLOCK_BYTES", 49 * 32 * 4)
    features, _ = identities(10, 10)
    for _ in range(2):
        assert_exact(found := nearest(features, k=5, device="cuda"), 5, features)
    assert (found.search, len(caplog.records)) == ("exact (torch, GPU)", 1)
    assert reason in caplog.text


def test_a_full_card_leaves_the_search_to_the_cpu(identities, monkeypatch):
    monkeypatch.setattr(gpu, "_by_torch", Mock(side_effect=torch.OutOfMemoryError()))
    features, _ = identities(10, 10)
    with fake_cuda(free=2**20):
        assert_exact(found := nearest(features, k=5, device="cuda"), 5, features)
    assert found.search == "exact"


@pytest.mark.skipif(not hasattr(faiss, "StandardGpuResources"), reason="needs the signatures of faiss-gpu")
def test_blocks_sent_to_the_gpu_are_merged(identities, monkeypatch, card):
    """FAISS's CPU search stands in for the card, behind the real signature of its GPU search."""
    on_card = create_autospec(faiss.knn_gpu, side_effect=lambda _, q, b, k, metric, device: faiss.knn(q, b, k, metric))
    monkeypatch.setattr(faiss, "knn_gpu", on_card)
    monkeypatch.setattr(faiss, "StandardGpuResources", Mock())
    monkeypatch.setattr(gpu, "TRIAL", "")
    monkeypatch.setattr(gpu, "BLOCK_BYTES", 49 * 32 * 4)  # leaves a last block of fewer than k rows
    features, _ = identities(10, 10)
    found = nearest(features, k=5, device="cuda:1")
    assert_exact(found, 5, features)
    assert "GPU" in found.search
    assert on_card.call_args.kwargs["device"] == 1
    assert on_card.call_count > faiss.StandardGpuResources.call_count == 1

    on_card.side_effect = RuntimeError("out of memory")
    assert_exact(nearest(features, k=5, device="cuda:1"), 5, features)


def test_the_vote_is_each_labels_share():
    found = knn.Neighbours(np.array([[0, 1, 2, 3], [4, 0, 1, 2]]), np.ones((2, 4)), "by hand")
    assert vote(found, np.array([0, 2, 2, 2, -1]), 3).tolist() == [[0.25, 0, 0.75], [0.25, 0, 0.5]]
    with pytest.raises(InputError, match="row 4"):
        vote(found, np.array([0, 1]), 3)


def test_small_inputs_load_no_heavy_library():
    script = """
import sys, numpy as np
from dlstl.graph import cluster, features, knn, propagate, rerank, swap, vote
from dlstl.metrics import classification, retrieval
x, y = features.centre(np.random.default_rng(0).normal(size=(300, 512))), np.arange(300) % 3
graph = knn.nearest(x, k=5)
swap.transduce(propagate.smooth(vote.vote(graph, y, 3), graph), graph, smoothness=0.1, reject_cost=None)
propagate.poisson(graph, y, 3)
cluster.find_identities(x)
retrieval.score_similarities(rerank.reranked(x, x), y, y)
print(*{"torch", "faiss", "sklearn"} & sys.modules.keys())
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"
