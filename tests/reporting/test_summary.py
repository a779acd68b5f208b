import json
import logging
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from made import QUICK, blobs

import dlstl
from dlstl import progress
from dlstl.pseudo_labels.mislabelled import mislabelled
from dlstl.reporting.summary import run_table
from dlstl.runs.sample import album_of, read_sample, write_sample

PREDICTIONS = """path,label,confidence,guess,group
a,cat,0.9,cat,
b,cat,0.9,cat,
c,'=1+1,0.9,'=1+1,
d,,0.3,cat,
e,,0.1,cat,new-1
f,,0.1,cat,new-1
g,,0.0,,
"""


@pytest.fixture(scope="module")
def small_run(tmp_path_factory, own_cache):
    """On embeddings, of which the first in the source has a wrong label, and the second is in the target too."""
    folder, names = tmp_path_factory.mktemp("small"), np.repeat(["a", "b", "c"], 12)
    source, target = blobs(folder / "s", names), blobs(folder / "t", names, 1)
    np.savez(folder / "s", features=source, labels=["c", *names[1:]])
    np.savez(folder / "t", features=np.vstack([target, source[1:2]]), labels=[*names, "a"])
    return dlstl.adapt(folder / "s.npz", folder / "t.npz", out=folder / "run", settings=QUICK)


@pytest.fixture
def result(small_run):
    Path(shutil.copytree(small_run.run, "my run"), "predictions.csv").write_text(PREDICTIONS)
    estimate = {"accuracy": 71.2, "low": 60.0, "high": 80.0, "unknown_share": 29.0}
    signs = {"warning": "Adaptation has probably failed.", "kept": "The unadapted model was kept."}
    return replace(small_run, run="my run", target="shop", estimate=estimate, signs=signs)


def test_the_terminal_ends_with_the_answer_and_the_next_command(result):
    _, rows, _, notes = run_table(replace(result, metrics=None))
    assert rows == [["cat", "2"], ["=1+1", "1"], ["(new)", "2"], ["(doubtful)", "1"], ["(unreadable)", "1"]]
    assert notes[0] == "7 images: 3 labelled with 2 classes, 2 new in 1 group, 1 doubtful, 1 unreadable."
    assert "about 71% (60 to 80)" in notes[1]
    assert {f"Warning: {text}" for text in result.signs.values()} <= set(notes)
    assert notes[-1] == "Next: dlstl review 'my run' --target shop --out review.html"


def test_every_table_shows_the_untrained_baseline(result):
    scores = {"baseline": {"accuracy": 12.5}, "source_only": {"accuracy": 50.0}, "metrics": {"accuracy": 75.0}}
    result = replace(result, **scores)
    assert run_table(result)[1] == [["untrained", "12.5"], ["source only", "50.0"], ["selftrain", "75.0"]]
    Path("my run/results.json").write_text(json.dumps(result.to_dict()))
    report = dlstl.report("my run")
    assert "| Untrained | Source only | Accuracy |" in report.render("md")
    assert "| 12.5 | 50.0 | 75.0 |" in report.render("md")
    assert report.render("csv").splitlines()[1].endswith(",12.5")


def test_a_report_needs_no_source_no_rounds_and_no_labels(result):
    file = Path("my run/sample.npz")
    write_sample(file, {name: array for name, array in read_sample(file).items() if "source" not in name})
    Path("my run/log.jsonl").write_text("")
    bare = replace(result, source=None, metrics=None, source_only=None, details={})
    Path("my run/results.json").write_text(json.dumps(bare.to_dict()))
    html = dlstl.report("my run").render("html")
    order = [*result.signs.values(), "7 images", "Likely accuracy", "Images of each class", "A map", "What to run next"]
    assert sorted(order, key=html.index) == order
    assert "Round by round" not in html


def test_a_run_notes_a_wrong_source_label_and_a_copy(small_run):
    album = album_of(read_sample(Path(small_run.run, "sample.npz")))
    ((suspect, other),) = album["suspects"]["pairs"]
    assert (suspect["name"], suspect["label"], other["label"]) == ("s#0", "c", "a")
    assert album["copies"] == [{"where": "in both the source and the target", "count": 1, "paths": [["s#1", "t#36"]]}]


def test_a_small_class_is_not_outvoted():
    labels = np.repeat([0, 1, 2], [40, 4, 1])
    features = blobs("e", labels, noise=0.1)
    assert not len(mislabelled(features / np.linalg.norm(features, axis=1, keepdims=True), labels)[0])


@pytest.mark.parametrize("terminal", [True, False])
def test_a_terminal_gets_one_line_for_all_rounds(terminal, monkeypatch, caplog, capsys):
    monkeypatch.setattr("rich.console.Console.is_terminal", terminal)
    monkeypatch.setenv("TERM", "xterm")
    bars = progress._bars.__wrapped__()
    monkeypatch.setattr(progress, "_bars", lambda: bars)
    with caplog.at_level(logging.INFO, "dlstl"), progress.bar("Adapt", 2):
        progress.round_done("adapt", 1, 2, "loss 0.5")
        bars.refresh()
    assert caplog.messages == ([] if terminal else ["adapt 1/2: loss 0.5"])
    assert ("Adapt, 1 of 2 rounds" in capsys.readouterr().err) == terminal
