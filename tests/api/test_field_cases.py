"""Files as people have them, through whole commands."""

import hashlib
import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made import blobs, save
from PIL import Image

import dlstl
from dlstl.data.read import read
from dlstl.engine import checkpoint
from dlstl.inference.features import Features
from dlstl.tasks.splits import queries_and_gallery

BRIEF = {
    f"{stage}.{key}": n for stage in ("pretrain", "adapt") for key, n in {"rounds": 1, "steps": 3, "batch": 8}.items()
}
CLASSES = np.repeat(["red fox", "grey wolf", "brown bear"], 12)


def adapt(source, target, **options):
    return dlstl.adapt(
        source, target, **{"out": "r", "task": "classify", "settings": BRIEF, "device": "cpu", **options}
    )


def table(file):
    return pd.read_csv(file, dtype=object, keep_default_na=False)


def by_image(rows):
    """What is said of each image, by its bytes."""
    return {Path(path).read_bytes(): said for path, *said in rows.to_numpy().tolist()}


def flat(digits, folder="t"):
    Path(folder).mkdir()
    files = sorted(Path(digits[1]).glob("*/*"))[::3]
    return [Path(shutil.copy(file, f"{folder}/{number:02}.png")).resolve() for number, file in enumerate(files)]


def shuffle_names(folder, seed):
    files = sorted(Path(folder).iterdir())
    contents = [file.read_bytes() for file in files]
    random.Random(seed).shuffle(contents)
    for file, content in zip(files, contents, strict=True):
        file.write_bytes(content)


def test_renaming_moving_or_reordering_changes_no_prediction(digits):
    files = flat(digits)
    adapt(digits[0], "t")
    adapted, labelled = by_image(table("r/predictions.csv")), by_image(dlstl.transduce("r", target="t").table)
    assert len(adapted) == len(files)

    shuffle_names("t", 0)
    adapt(digits[0], "t")
    assert by_image(table("r/predictions.csv")) == adapted
    assert by_image(dlstl.transduce("r", target="t").table) == labelled

    Path("t").rename("moved")
    order = [f"moved/{file.name}" for file in random.Random(1).sample(files, len(files))]
    Path("m.csv").write_text("\n".join(["path", *order]))
    for out in ("r", "afresh"):
        adapt(digits[0], "m.csv", out=out)
        assert by_image(table(f"{out}/predictions.csv")) == adapted
        assert table(f"{out}/predictions.csv").path.tolist() == [str(Path(path).resolve()) for path in order]


def test_no_command_changes_a_file_that_it_read(digits, run, cli):
    files = flat(digits)
    shutil.copytree(run.run, "r")
    Path("labels.csv").write_text(f"path,label\n{files[0]},one\n")
    dlstl.embed("r", "t", out="e.npz")
    for suffix in ("npz", "html", "onnx"):
        Path(f"link.{suffix}").symlink_to("labels.csv")

    def digests():
        return {file: hashlib.sha256(file.read_bytes()).digest() for file in Path().rglob("*") if file.is_file()}

    before = digests()
    places = ["labels.csv", "e.npz", "link.npz", "link.html", "link.onnx", files[0], *Path("r").glob("*.*")]
    for command in ("report r", "embed r e.npz", "export r", "review r --target t"):
        for place in places:
            assert cli(command, "--out", place)[0] == 2, (command, place)
    for command in ("data t labels.csv e.npz", "transduce r --target t --labels labels.csv", "report r"):
        assert cli(command)[0] == 0, command
    assert digests() == before


@pytest.mark.parametrize("suffix", ["txt", "md", "csv", "json", "tex"])
def test_a_report_replaces_an_earlier_one(run, suffix):
    dlstl.report(run.run, out=f"a.{suffix}")
    dlstl.report(run.run, out=f"a.{suffix}", format="json")
    assert "groups" in json.loads(Path(f"a.{suffix}").read_text())


def test_an_unreadable_image_gets_an_empty_row(digits, caplog):
    files = flat(digits)
    files[3].write_bytes(files[3].read_bytes()[:50])
    adapt(digits[0], "t")
    assert sum("going on without 1" in message for message in caplog.messages) == 1
    for rows in (table("r/predictions.csv"), dlstl.transduce("r", target="t").table):
        assert rows.path.tolist() == list(map(str, files))
        assert (rows.label[3], np.flatnonzero(rows.guess == "").tolist()) == ("", [3])


def test_the_scale_is_saved_with_the_run_and_the_docs_export_example_agrees(monkeypatch):
    monkeypatch.setenv("DLSTL_PRECISION", "fp32")  # which is what an export computes in
    rng = np.random.default_rng(0)
    for folder in "st":
        for number in range(8):
            low = 7500 + 200 * (number % 2)
            save(
                f"{folder}/{('cold', 'hot')[number % 2]}/{number}.png", rng.integers(low, low + 56, (16, 16), np.uint16)
            )
    adapt("s", "t")
    within_the_set, model = dlstl.embed("r", "t").features[0], dlstl.load("r")
    with Image.open("t/cold/0.png") as image:
        alone = [dlstl.embed("r", "t/cold/0.png").features, model.embed(["t/cold/0.png", image, np.asarray(image)])]
    assert np.abs(np.vstack(alone) - within_the_set).max() < 1e-5

    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(rng.integers(256, size=(16, 24, 3), dtype=np.uint8)).save("turned.jpg", exif=exif)
    save("clear.png", rng.integers(256, size=(16, 16, 4), dtype=np.uint8))
    dlstl.export("r", "model.onnx")
    pages = (page.read_text(encoding="utf-8") for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    (example,) = (
        code for page in pages for code in re.findall(r"(?s)```python\n(.*?)```", page) if "onnxruntime" in code
    )
    for file in ("turned.jpg", "clear.png", "t/cold/0.png"):
        exec(example.replace("new.png", file), names := {})
        assert np.abs(names["embedding"] - dlstl.embed("r", file).features).max() < 1e-4, file


def test_given_labels_are_matched_to_the_sources_classes():
    blobs("s", CLASSES)
    blobs("t", CLASSES, seed=1)
    Path("l.csv").write_text("path,label\nt#0,red fxo\nt#12,grey wolf\n")
    for verb in (
        lambda: adapt("s.npz", "t.npz", labels="l.csv"),
        lambda: dlstl.transduce(source="s.npz", target="t.npz", labels="l.csv"),
    ):
        with pytest.raises(dlstl.InputError, match="Did you mean red fox"):
            verb()
    blobs("s", np.repeat([1, 2, 3], 12))
    blobs("t", np.repeat(["1.0", "2.0", "3.0"], 12), seed=1)
    Path("l.csv").write_text("path,label\nt#0,1.0\nt#12,-1\n")
    labelled = dlstl.transduce(source="s.npz", target="t.npz", labels="l.csv")
    assert (labelled.task, sorted(labelled.classes), labelled.metrics["accuracy"]) == ("classify", ["1", "2", "3"], 100)


def test_a_namesake_in_another_file_of_embeddings_is_a_match():
    names = [f"{number:04}.jpg" for number in range(20)]
    for seed, file in enumerate(("sketches", "photos")):
        blobs(file, np.arange(20), seed=seed, noise=0.1, paths=names)
    assert dlstl.search(query="sketches.npz", gallery="photos.npz", top=1).table.match.tolist() == names
    assert dlstl.evaluate(query="sketches.npz", gallery="photos.npz").metrics["r1"] == 100


def test_shots_from_two_files_of_one_name_label_their_own_rows():
    blobs("s", np.repeat(["a", "b"], 12), centres=5)
    for site, labels in {"A": CLASSES, "B": CLASSES[::-1]}.items():
        Path(site).mkdir()
        blobs(f"{site}/emb", labels, seed=ord(site), noise=0.1)
    result = adapt("s.npz", ["A/emb.npz", "B/emb.npz"], task="few-shot", shots=3)
    rows = table("r/predictions.csv")
    assert (rows.path.is_unique, result.details["images"]) == (True, 72 - 9)
    assert rows.guess.tolist() == [*CLASSES, *CLASSES[::-1]]


def test_copies_in_the_source_and_under_two_labels_are_counted(caplog):
    source, target = blobs("s", CLASSES), blobs("t", CLASSES, seed=1)
    target[:3], target[30] = source[:3], target[20]
    np.savez("t", features=target, labels=CLASSES)
    assert adapt("s.npz", "t.npz").details["copies"] == {"in_source": 3, "under_two_labels": 1}
    assert ("s#0 = t#0" in caplog.text, "t#20 = t#30" in caplog.text) == (True, True)


def test_pretraining_for_retrieval_scores_identities_that_it_did_not_see(cli):
    blobs("s", np.repeat([f"2024-{month:02}" for month in range(1, 11)], 6))
    code, out, _ = cli("pretrain --source s.npz --task retrieve --out r --set pretrain.steps=3 --set pretrain.rounds=1")
    scored = set(table("r/split.csv").label)
    trained = set(dlstl.load("r").predictor.model.spec.source_classes)
    assert (code, len(scored), len(trained), scored & trained) == (0, 2, 8, set())
    assert min(scored) in out


def test_an_adapted_starting_run_is_not_called_source_only():
    blobs("s", CLASSES)
    blobs("t", CLASSES, seed=1)
    trained = {**BRIEF, "model.aligned": False}
    first = adapt("s.npz", "t.npz", settings=trained)
    second = adapt("s.npz", "t.npz", settings=trained, from_run="r", out="again")
    assert (second.source_only, second.details["starting_run"]) == (None, first.metrics)


def test_a_source_is_embedded_with_its_own_statistics():

    source = blobs("s", CLASSES)
    np.savez("t", features=blobs("t", CLASSES, seed=1) + 10, labels=CLASSES)
    adapt("s.npz", "t.npz", settings={**BRIEF, "model.aligned": False})
    rows = read("s.npz")
    embedded = Features.choose("r", None, "cpu", rows).of(rows, source=True)
    standard = (source - source.mean(0)) / source.std(0)
    assert np.mean(embedded * standard / np.linalg.norm(standard, axis=1, keepdims=True)) * 16 > 0.9


def test_transduce_keeps_a_runs_ignore_cameras():
    identities = np.repeat(np.arange(12), 6)
    blobs("s", identities, centres=1)
    blobs("t", identities, cameras=identities // 2)
    blobs("bare", identities)
    adapt("s.npz", "t.npz", task="retrieve", ignore_cameras=True)
    with_cameras, without = (dlstl.transduce("r", target=file).table for file in ("t.npz", "bare.npz"))
    assert with_cameras.drop(columns="path").equals(without.drop(columns="path"))


def test_damaged_files_in_the_cache_are_made_again(digits, tmp_path, monkeypatch):
    monkeypatch.setenv("DLSTL_CACHE", str(tmp_path / "cache"))
    flat(digits)
    adapt(digits[0], "t")
    damaged = [*Path("cache").glob("*/*.bin"), *Path("cache").glob("*/*.safetensors"), Path("cache/dlstl.sqlite")]
    for file in damaged:
        file.write_bytes(b"\xff" * file.stat().st_size)
    adapt(digits[0], "t", out="again")
    assert (len(damaged) > 2, table("again/predictions.csv").equals(table("r/predictions.csv"))) == (True, True)


def test_a_cache_that_cannot_be_written_names_its_setting(digits, cli, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("DLSTL_CACHE", "file/cache")
    code, _, err = cli(f"adapt --source {digits[0]} --target {digits[1]}")
    assert (code, "Set DLSTL_CACHE" in err, cli(f"data {digits[0]}")[0]) == (2, True, 0)


def test_with_no_home_the_caches_are_in_a_temporary_folder(tmp_path):
    Path("file").touch()
    script = "import dlstl, os; print(dlstl.cache().folder, os.environ['NUMBA_CACHE_DIR'], sep='\\n')"
    environment = {
        "HOME": str(tmp_path / "file"),
        "TMPDIR": str(tmp_path),
        "PYTHONPATH": str(Path(dlstl.__file__).parents[1]),
    }
    folders = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True).stdout
    assert [Path(folder).is_relative_to(tmp_path) for folder in folders.splitlines()] == [True, True]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_checkpoint_is_mapped_when_it_is_replaced(monkeypatch):
    blobs("s", CLASSES)
    blobs("t", CLASSES, seed=1)
    save_tensors, mapped = checkpoint.save_tensors, []

    def saving(file, *content):
        if file.parent.name == "r":
            mapped.append(str(file.resolve()) in Path("/proc/self/maps").read_text())
        save_tensors(file, *content)
        if len(mapped) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "save_tensors", saving)
    options = {"method": "cfsm", "settings": {**BRIEF, "adapt.rounds": 3}}
    with pytest.raises(KeyboardInterrupt):
        adapt("s.npz", "t.npz", **options)
    adapt("s.npz", "t.npz", **options)
    assert (len(mapped) > 1, any(mapped)) == (True, False)


def test_a_burst_stays_on_one_side_of_a_seeded_split():
    rng, identities = np.random.default_rng(0), np.arange(8).repeat(5)
    scenes = rng.uniform(60, 190, (8, 8, 8))[identities] + rng.normal(0, 20, (40, 8, 8))
    for shot, frame in np.ndindex(40, 3):
        pixels = scenes[shot].repeat(4, 0).repeat(4, 1) + rng.normal(0, 3, (32, 32))
        save(f"f/{identities[shot]}/{shot}_{frame}.png", pixels.clip(0, 255).astype(np.uint8))
    query, gallery = (
        {Path(path).name.partition("_")[0] for path in side.column("path")}
        for side in queries_and_gallery(read("f"), seed=0)
    )
    assert (len(query), len(gallery), query & gallery) == (8, 32, set())
