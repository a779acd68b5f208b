import csv
import io
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from made import QUICK, blobs, digit_folder, reid_tree
from scipy.stats import sem

import dlstl

AWKWARD = ["<b>a<b>", "[red]", "a_b%", "=1+1", "$x^$"]


def test_repeats_are_grouped_and_other_settings_stay_apart(cli, monkeypatch):
    names = np.repeat(["a", "b", "c"], 40)
    blobs("s", names, 0, noise=2)
    blobs("t", names, 1, noise=2)
    trained = {**QUICK, "model.aligned": False}
    results = dlstl.adapt_repeatedly("s.npz", "t.npz", 3, shots=1, out="runs/many", settings=trained)
    assert len({json.dumps(dlstl.runs.folder.Run(r.run).log()[0]) for r in results}) == 1  # one pretraining
    other = dlstl.adapt("s.npz", "t.npz", shots=1, out="runs/other", settings={**trained, "adapt.lr": 0.01})
    shutil.copytree(other.run, "runs/other-copy")
    many, one = dlstl.report("runs").groups
    scores = [result.metrics["accuracy"] for result in results]
    assert len(set(scores)) > 1
    accuracy = many.metrics["accuracy"]
    assert (accuracy.mean, accuracy.standard_error) == pytest.approx((np.mean(scores), sem(scores)))
    assert (many.differs, one.differs, len(one.runs)) == ({"adapt.lr": 0.001}, {"adapt.lr": 0.01}, 1)
    monkeypatch.setattr("sys.stdin", io.StringIO("runs/many\n\nruns/other\n"))
    assert f"{np.mean(scores):.1f} ± {sem(scores):.1f}" in cli("report -")[1]


@pytest.mark.parametrize(
    ("split", "published"), [("train", {"accuracy": 54.9}), ("test", {"accuracy": 61.0}), ("all", None)]
)
def test_a_published_figure_needs_the_papers_protocol(split, published, digits):
    folder = Path(dlstl.adapt(*digits, method="source-only", settings=QUICK).run)
    results = json.loads((folder / "results.json").read_text())
    (folder / "results.json").write_text(json.dumps(results | {"source": "svhn", "target": "mnist", "split": split}))
    found = dlstl.report(folder).groups[0].published
    assert (found and found["metrics"]) == published


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.texts, self.sources = [], []
        self.feed(text)

    def handle_data(self, data):
        self.texts.append(data.strip())

    def handle_starttag(self, tag, attributes):
        self.sources += [value for name, value in attributes if name in ("src", "href")]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory, own_cache):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("awkward"))
        source = digit_folder("=[red]<b>a_b%", "printed", dict(enumerate(AWKWARD)), 8)
        target = digit_folder("t", "handwritten", dict(enumerate(AWKWARD)), 8)
        return dlstl.report(Path(dlstl.adapt(source, target, method="cfsm", settings=QUICK).run).resolve())


def test_users_text_stays_text_in_tables(awkward):
    assert "=[red]<b>a_b% → t" in awkward.render("table")
    assert r"=\[red\]\<b\>a\_b% → t" in awkward.render("md")
    assert r"={[}red{]}\textless{}b\textgreater{}a\_b\% $\rightarrow$ t" in awkward.render("latex")
    assert next(csv.DictReader(io.StringIO(awkward.render("csv"))))["source"] == "'=[red]<b>a_b%"
    assert json.loads(awkward.render("json"))["groups"][0]["source"] == "=[red]<b>a_b%"


@pytest.fixture(scope="module")
def html(awkward):
    return awkward.render("html")


def test_the_page_holds_everything_and_users_text_stays_text(html):
    page = Page(html)
    assert {*AWKWARD, "Confusion matrix", "Factors", "What the factors respond to", "Round by round"} <= set(page.texts)
    assert {"Images of each class", "Classes", "Likely mistakes in the source's labels"} <= set(page.texts)
    assert [text for text in page.texts if text in ("What to run next", "Round by round")][-1] == "Round by round"
    assert sum(source.startswith("data:image/webp") for source in page.sources) == 6
    assert all(source.startswith("data:image/") for source in page.sources)


def test_a_browser_shows_every_picture_and_no_sideways_scroll(html, visit):
    Path("page.html").write_text(html, encoding="utf-8")
    page = visit("page.html", width=390)
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert (sum(width > 100 for width in widths), min(widths)) == (6, 8)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("h1 b, h3 b, td b, code b").count() == 0


def test_a_retrieval_runs_figures_are_saved():
    pattern = "{identity:04}_c{camera}_{frame}.png"
    result = dlstl.adapt(reid_tree("a", pattern), reid_tree("b", pattern, 50), backbone="small", settings=QUICK)
    dlstl.report(result.run, figures="figures", out="r.tex")
    assert {file.stem for file in Path("figures").glob("*.pdf")} == {
        "tsne",
        "rounds",
        "cmc",
        "matches",
        "nearest",
        "unsure",
    }
    assert Path("r.tex").read_text().startswith(r"\begin{tabular}")
    with pytest.raises(dlstl.InputError, match="the run's own files"):
        dlstl.report(result.run, out=Path(result.run, "results.json"))
