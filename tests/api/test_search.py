import shutil
from pathlib import Path

import numpy as np
import pytest
from made import QUICK, blobs
from PIL import Image

import dlstl
from dlstl.graph.features import unit
from dlstl.graph.rerank import reranked

STORED = Path(__file__).parents[1] / "stored"


def test_a_photo_is_searched_in_a_saved_gallery_as_in_its_images(run, digits, cli):
    photo = min(Path(digits[0], "one").iterdir())
    dlstl.embed(run.run, digits[1], out="gallery.npz")
    expected = dlstl.search(run.run, query=photo, gallery=digits[1], top=3)
    moved = shutil.copytree(run.run, "moved")
    assert cli(f"search {moved} --query {photo} --gallery gallery.npz --top 3")[1] == expected.to_csv()
    loaded = dlstl.load(run.run).gallery("gallery.npz").search(photo.read_bytes(), top=3)
    assert loaded.match.tolist() == expected.table.match.tolist()
    assert loaded.confidence.to_numpy() == pytest.approx(expected.table.confidence.to_numpy(), abs=1e-3)
    own = expected.table.match[0]
    assert own not in dlstl.search(run.run, query=own, gallery="gallery.npz").table.match.tolist()


def test_another_models_gallery_is_refused(run, digits):
    other, photo = STORED / "format-1", min(Path(digits[0], "one").iterdir())
    ours = dlstl.embed(run.run, digits[1], out="ours.npz")
    dlstl.embed(other, photo, out="theirs.npz")
    np.savez("unsigned", features=ours.features)
    for model, query, gallery, message in (
        (other, photo, "ours.npz", "another model"),
        (None, "theirs.npz", "ours.npz", "another model"),
        (run.run, photo, "unsigned.npz", "does not say of which model"),
    ):
        with pytest.raises(dlstl.InputError, match=message):
            dlstl.search(model, query=query, gallery=gallery)
    with pytest.raises(dlstl.InputError, match="another model"):
        dlstl.load(other).gallery("ours.npz")


def test_a_run_on_embeddings_tells_its_own_gallery_from_its_input_and_from_anothers():
    names = np.repeat(range(8), 6)
    blobs("s", names, centres=1)
    blobs("t", names)
    blobs("q", names[:3], 1)
    ours, other = (dlstl.adapt("s.npz", target, task="retrieve").run for target in ("t.npz", "s.npz"))
    dlstl.embed(ours, "t.npz", out="gallery.npz")
    saved, raw = (dlstl.search(ours, query="q.npz", gallery=file).table for file in ("gallery.npz", "t.npz"))
    assert saved.equals(raw)
    with pytest.raises(dlstl.InputError, match="another model"):
        dlstl.search(other, query="q.npz", gallery="gallery.npz")


def test_a_backbones_gallery_sets_the_size_of_its_queries(digits):
    photo = min(Path(digits[0], "one").iterdir())
    Image.open(photo).resize((16, 48)).save("tall.png")
    dlstl.embed(None, "tall.png", out="gallery.npz", backbone="resnet18.tv_in1k")
    assert len(dlstl.search(query=photo, gallery="gallery.npz", backbone="resnet18.tv_in1k").table) == 1


@pytest.mark.parametrize("each", [1, 6])
def test_confidence_tells_who_is_not_in_the_gallery(each):
    centres, rng = np.random.default_rng(0).normal(size=(90, 64)), np.random.default_rng(1)
    identities = np.repeat(range(60), each)
    np.savez("g", features=centres[identities] + rng.normal(0, 0.35, (len(identities), 64)))
    np.savez("q", features=centres + rng.normal(0, 0.35, centres.shape))
    table = dlstl.search(query="q.npz", gallery="g.npz").table
    query, match = (table[column].str[2:].astype(int) for column in ("query", "match"))
    right = query == identities[match]
    assert table.confidence[right].mean() > 0.8
    assert table.confidence[~right].max() < 0.5


def test_an_answer_depends_on_neither_labels_nor_other_queries():
    features = blobs("e", np.repeat(range(30), 5), noise=0.8, paths=[f"/{row}.png" for row in range(150)])
    np.savez("bare", features=features, paths=[f"/{row}.png" for row in range(150)])
    np.savez("one", features=features[:1], paths=["/0.png"])
    together = dlstl.search(query="e.npz", gallery="e.npz").table[:10]
    alone = dlstl.search(query="one.npz", gallery="bare.npz").table
    assert alone.match.tolist() == together.match.tolist()
    assert alone.confidence.to_numpy() == pytest.approx(together.confidence.to_numpy(), abs=2e-4)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_tiny_gallery_trusts_a_copy_and_no_stranger(size):
    rows = np.random.default_rng(0).normal(size=(4, 64))
    np.savez("g", features=rows[:size])
    np.savez("q", features=rows[[0, 3]])
    table = dlstl.search(query="q.npz", gallery="g.npz").table
    assert (table.confidence > 0.9).tolist() == [True] + [False] * (2 * size - 1)
    assert len(dlstl.search(query="g.npz", gallery="g.npz").table) == size * (size - 1)


def test_rerank_orders_as_evaluate_does():
    query, gallery = blobs("q", np.arange(10), 1, noise=1), blobs("g", np.repeat(range(10), 8), noise=1)
    expected = np.argsort(-reranked(unit(query), unit(gallery))(slice(None)), axis=1)[:, :5]
    found = dlstl.search(query="q.npz", gallery="g.npz", top=5, rerank=True).table.match.tolist()
    assert found == [f"g#{row}" for row in expected.ravel()]
    assert found != dlstl.search(query="q.npz", gallery="g.npz", top=5).table.match.tolist()


def test_search_takes_off_what_the_run_learned_of_each_camera():
    identities, cameras = np.repeat(range(20), 4), np.tile(["door", "yard"], 40)
    light = np.random.default_rng(5).normal(0, 2, 16)
    blobs("s", identities, centres=1)
    features = blobs("t", identities, noise=0.1) + np.where(cameras[:, None] == "door", light, -light)
    np.savez("t", features=features, cameras=cameras)
    run = dlstl.adapt("s.npz", "t.npz", task="retrieve", method="source-only", settings=QUICK).run
    np.savez("q", features=features[::4])

    def right(gallery="t.npz", **options):
        found = dlstl.search(run, query="q.npz", gallery=gallery, top=4, **options).table.match
        return np.mean(identities[found.str.partition("#")[2].astype(int)] == identities)

    assert right(camera="door") > 0.9 > 0.7 > right(ignore_cameras=True)
    np.savez("elsewhere", features=features, cameras=cameras[::-1])  # other cameras of the same names
    assert right("elsewhere.npz", camera="door") == right(ignore_cameras=True)
    with pytest.raises(dlstl.InputError, match="It has: door, yard"):
        right(camera="roof")
