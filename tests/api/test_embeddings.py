"""`transduce`, `evaluate` and `search` on ready embeddings."""

from pathlib import Path

import numpy as np
import pytest
from made import blobs
from sklearn.metrics import adjusted_rand_score, average_precision_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import KNeighborsClassifier

import dlstl
from dlstl import InputError

NAMES = np.repeat(["007", "7", "NA"], 60)


def test_without_the_graph_it_is_a_plain_k_nn_vote():
    source, target = blobs("s", NAMES, 0, noise=2), blobs("t", NAMES, 1, noise=2)
    oracle = KNeighborsClassifier(10, metric="cosine").fit(source, NAMES)
    table = dlstl.transduce(source="s.npz", target="t.npz", graph=False, reject=False).table
    assert table.path.tolist() == [f"t#{row}" for row in range(180)]
    assert table.label.tolist() == oracle.predict(target).tolist()
    assert table.confidence.to_numpy() == pytest.approx(oracle.predict_proba(target).max(1))
    rejecting = dlstl.transduce(source="s.npz", target="t.npz", graph=False).table
    assert (rejecting.label == "").tolist() == (table.confidence < 0.75).tolist()
    assert (rejecting.label == "").any()


@pytest.mark.parametrize("solver", ["swap", "propagate"])
def test_the_graph_mends_a_noisy_vote(solver):
    noisy = np.where(np.random.default_rng(0).random(180) < 0.7, np.random.default_rng(1).permutation(NAMES), NAMES)
    np.savez("s", features=blobs("s", NAMES, 0), labels=noisy)
    blobs("t", NAMES, 1)
    alone, together = (
        dlstl.transduce(source="s.npz", target="t.npz", solver=s, reject=False) for s in ("vote", solver)
    )
    assert alone.metrics["accuracy"] < 95 < together.metrics["accuracy"]


@pytest.mark.parametrize("solver", ["swap", "propagate"])
@pytest.mark.parametrize("sizes", [(1, 0, 0), (1, 1, 1), (4, 1, 1), (9, 2, 1), (200, 3, 1)])
def test_the_graph_swallows_neither_a_rare_class_nor_a_tiny_target(solver, sizes):
    """All features are positive here, as after a ReLU, so even unlike images are fairly similar."""
    rows = np.concatenate([200 * place + np.arange(size) for place, size in enumerate(sizes)])
    names = np.repeat(["a", "b", "c"], 200)
    np.savez("s", features=blobs("s", names, 0) + 3, labels=names)
    np.savez("t", features=blobs("t", names, 1)[rows] + 3)
    table = dlstl.transduce(source="s.npz", target="t.npz", task="classify", solver=solver).table
    assert table.label.tolist() == names[rows].tolist()


def test_asking_finds_every_class_and_the_answers_spread():
    truth = np.repeat(["a", "b", "c", "d"], [150, 100, 30, 20])
    np.savez("t", features=blobs("t", truth))
    asked = dlstl.transduce(target="t.npz", ask=4).table
    assert set(asked.label) == {""}
    asked.assign(label=[truth[int(path[2:])] for path in asked.path]).to_csv("answers.csv", index=False)
    assert dlstl.transduce(target="t.npz", labels="answers.csv").table.label.tolist() == truth.tolist()
    assert not set(dlstl.transduce(target="t.npz", labels="answers.csv", ask=5).table.path) & set(asked.path)


def test_a_given_label_overrules_the_source():
    blobs("s", NAMES, 0)
    blobs("t", NAMES, 1)
    Path("given.csv").write_text("path,label\nt#0,NA\n")
    assert dlstl.transduce(source="s.npz", target="t.npz", labels="given.csv").table.label[0] == "NA"


def test_identities_are_discovered_across_cameras():
    truth, cameras = np.repeat(range(12), 24), np.tile(range(3), 96)
    offsets = 3 * np.random.default_rng(5).normal(size=(3, 32))
    np.savez("t", features=blobs("t", truth, width=32) + offsets[cameras], cameras=cameras)
    assert adjusted_rand_score(truth, dlstl.transduce(target="t.npz", reject=False).table.label) == 1


@pytest.mark.parametrize(("identities", "images"), [(40, 2), (2, [60, 40]), (500, 2), (300, 3), (5, 20), (60, 20)])
def test_identities_are_discovered_however_many_images_each_has(identities, images):
    truth = np.repeat(range(identities), images)
    blobs("t", truth, width=64)
    found = dlstl.transduce(target="t.npz", task="retrieve", reject=False).table.label
    assert adjusted_rand_score(truth, found) > 0.7


def test_scores_agree_with_scikit_learn():
    query_labels, gallery_labels = np.repeat(range(10), 2), np.repeat(range(10), 7)
    Path("q").mkdir()
    query, gallery = blobs("q/f", query_labels, 0, noise=1.5), blobs("f", gallery_labels, 1, noise=1.5)
    rows = zip(query_labels, cosine_similarity(query, gallery), strict=True)
    expected = 100 * np.mean([average_precision_score(gallery_labels == label, row) for label, row in rows])
    assert dlstl.evaluate(query="q/f.npz", gallery="f.npz").metrics["map"] == pytest.approx(expected)
    assert dlstl.evaluate(query="q/f.npz", gallery="f.npz", rerank=True).metrics["map"] != pytest.approx(expected)


def test_a_file_never_matches_itself():
    np.savez("e", features=[[1, 0], [0, 1], [1, 0.1], [0.1, 1]], labels=list("aabb"), paths=list("wxyz"))
    assert dlstl.evaluate(query="e.npz", gallery="e.npz").metrics["r1"] == 0
    found = dlstl.search(query="e.npz", gallery="e.npz", top=2).table
    assert found[["query", "rank", "match"]].to_numpy()[:2].tolist() == [["w", 1, "y"], ["w", 2, "z"]]
    assert found.score[0] == pytest.approx(1.01**-0.5)


def test_equal_embeddings_score_badly_and_left_out_queries_are_counted():
    np.savez("q", features=np.ones((3, 4)), labels=[0, 1, 99])
    np.savez("g", features=np.ones((50, 4)), labels=range(50))
    result = dlstl.evaluate(query="q.npz", gallery="g.npz")
    assert (result.metrics["r10"], result.metrics["map"], result.metrics["queries"]) == (0, pytest.approx(2), 2)
    assert result.details["left_out"] == {"label not in the gallery": 1}


def test_unequal_widths_name_both_files():
    blobs("a", NAMES)
    blobs("b", NAMES, width=8)
    for call in (
        lambda: dlstl.transduce(source="a.npz", target="b.npz"),
        lambda: dlstl.evaluate(query="a.npz", gallery="b.npz"),
        lambda: dlstl.adapt("a.npz", "b.npz"),
    ):
        with pytest.raises(InputError, match=r"a\.npz are 16 wide, and those in b\.npz are 8"):
            call()


def test_one_label_is_not_a_perfect_score():
    blobs("e", ["images"] * 20)
    for sides in ({"target": "e.npz"}, {"query": "e.npz", "gallery": "e.npz"}):
        with pytest.raises(InputError, match=r"two or more labels|the same label"):
            dlstl.evaluate(**sides)


def test_images_that_no_given_label_reaches_are_rejected_or_take_the_nearest():
    np.savez(
        "t",
        features=np.repeat([[1, 0, 0], [0, 1, 0], [0, 1, 1]], 40, 0)
        + np.random.default_rng(0).normal(0, 0.01, (120, 3)),
    )
    Path("given.csv").write_text("path,label\nt#0,a\nt#40,b\n")
    for reject, expected in ((True, ""), (False, "b")):
        assert set(dlstl.transduce(target="t.npz", labels="given.csv", reject=reject).table.label[80:]) == {expected}


def test_a_label_in_another_case_is_not_a_new_class():
    blobs("s", NAMES)
    Path("given.csv").write_text("path,label\ns#0,na\ns#1,7\n")
    labelled = dlstl.transduce(source="s.npz", target="s.npz", labels="given.csv")
    assert (labelled.task, labelled.table["label"][0]) == ("classify", "NA")
