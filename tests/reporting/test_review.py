import csv
import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from made import blobs, digit_folder

import dlstl
from dlstl.api.transduce import transduce
from dlstl.data.manifest import read_manifest

MARKUP, FORMULA = "<img src=x onerror=f()>", "=1+1"


def content_of(html):
    return json.loads(re.search(r'id="content">(.*?)</script>', html)[1])


def saved(page, keys="s"):
    with page.expect_download() as download:
        page.keyboard.press(keys)
    download.value.save_as(name := download.value.suggested_filename)
    rows = read_manifest(name)
    return dict(zip(rows.column("path"), rows.column("label"), strict=True))


def pretend(monkeypatch, change):
    """Let `change` edit the predictions, so that a test of the page does not depend on a briefly trained model."""

    def changed(*given, **options):
        labelling = transduce(*given, **options)
        return replace(labelling, table=change(labelling.table.copy()))

    monkeypatch.setattr("dlstl.api.review.transduce", changed)


@pytest.fixture
def shop(digits, monkeypatch):
    """The run's target, with eight images of a class that it lacks. They are one group, and no image is in doubt."""
    Path("shop").mkdir()
    for file in [*Path(digits[1]).glob("*/*"), *Path(digit_folder("new", "handwritten", {4: "four"}, 8)).glob("*/*")]:
        shutil.copy(file, f"shop/{file.parent.name}-{file.name}")
    for file, name in zip(sorted(Path("shop").glob("four-*")), (MARKUP, FORMULA, 'a,"b"'), strict=False):
        file.rename(f"shop/{name}.png")

    def grouped(table):
        new = ~table.path.str.contains(r"/(?:zero|one|seven)-\d+.png")
        return table.assign(label=table.guess.where(~new, ""), group=np.where(new, "new-1", ""))

    pretend(monkeypatch, grouped)
    return "shop"


def test_naming_a_group_in_a_browser_gives_the_model_a_new_class(run, digits, shop, visit, cli):
    assert cli(f"review {run.run} --target shop --out review.html")[0] == 0
    page = visit("review.html")
    assert {f"{MARKUP}.png", f"{FORMULA}.png"} <= set(page.locator(".tile .file").all_text_contents())
    page.get_by_role("button", name="Name this group").click()
    page.keyboard.type(f"{MARKUP}\n")
    corrected = {}
    for label in ("zero", "one", "seven"):
        file = min(Path(shop).resolve().glob(f"{label}-*"))
        page.get_by_title(file.name, exact=True).click()
        page.keyboard.type(f"t{label.upper()}\n")
        corrected[str(file)] = label
    page.reload()
    assert page.locator("#count").text_content() == "11 of 80"
    assert page.locator(".tile .said").first.text_content() == f"✓ {MARKUP}"
    assert page.locator("img[onerror]").count() == 0
    new = [str(file) for file in Path(shop).resolve().iterdir() if not file.name.startswith(("zero", "one", "seven"))]
    answers = saved(page)
    assert answers == corrected | dict.fromkeys(new, MARKUP)

    command = shlex.split(page.locator("#saved code").text_content())
    assert cli("", *command[1:], "--set", "adapt.steps=20")[0] == 0
    model = dlstl.load(command[-1])
    assert set(model.classes) == {"zero", "one", "seven", MARKUP}
    assert model.predict(list(answers)).label.tolist() == list(answers.values())
    assert dict(content_of(dlstl.review(command[-1], target=shop, ask=2).html)["given"]) == answers


def test_an_asked_image_takes_one_key(run, digits, visit):
    images = content_of(dlstl.review(run.run, target=digits[1], ask=20, out="ask.html").html)["images"]
    assert all(len(choice["examples"]) == 3 for image in images for choice in image["choices"])
    page, truth = visit("ask.html", width=390), {image["path"]: Path(image["path"]).parent.name for image in images}
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    for image in images:
        place = [choice["name"] for choice in image["choices"]].index(truth[image["path"]])
        page.keyboard.press(str(place + 1) if place else "Enter")
    assert (len(truth), saved(page)) == (20, truth)


def test_an_audit_shows_no_guess_and_saves_what_evaluate_reads(run, digits, visit):
    images = content_of(dlstl.review(run.run, target=digits[1], audit=12, out="audit.html").html)["images"]
    assert [set(image) for image in images] == [{"path", "name", "picture"}] * 12
    page, truth = visit("audit.html"), {image["path"]: Path(image["path"]).parent.name for image in images}

    def complete(letter):
        for key in (letter, "Tab", "Enter"):
            page.keyboard.press(key)

    complete("s")
    assert list(saved(page, "Control+s").values()) == ["seven", *[""] * 11]  # so that a skipped image is noticed
    page.keyboard.press("Control+z")
    for label in truth.values():
        complete(label[0])
    assert saved(page, "Control+s") == truth
    metrics = dlstl.evaluate(run.run, target=digits[1], audit="audit.csv").metrics
    assert metrics["low"] < run.metrics["accuracy"] <= metrics["high"]


def test_selecting_undoing_and_earlier_answers(run, shop, visit):
    earlier = str(max(Path(shop).resolve().glob("zero-*")))
    Path("earlier.csv").write_text(f"path,label\n{earlier},zero\n")
    html = dlstl.review(run.run, target=shop, labels="earlier.csv", out="review.html").html
    page, paths = visit("review.html"), [image["path"] for image in content_of(html)["images"]]
    for key in ("Shift+ArrowRight", "Shift+ArrowRight", "t"):
        page.keyboard.press(key)
    page.keyboard.type(f"{FORMULA}\ngrest\n")  # naming the group leaves the three that have an answer
    expected = {earlier: "zero"} | dict.fromkeys(paths[:3], FORMULA)
    assert saved(page) == expected | dict.fromkeys(paths[3:8], "rest")
    assert [paths[0], f"'{FORMULA}"] in csv.reader(Path("answers.csv").read_text().splitlines())
    page.reload()
    page.keyboard.press("z")
    assert saved(page) == expected


def test_a_large_target_loses_its_surest_images_and_says_so(run, shop, monkeypatch):
    whole = content_of(dlstl.review(run.run, target=shop).html)
    monkeypatch.setattr("dlstl.reporting.review.MOST_IMAGES", 44)
    cut = dlstl.review(run.run, target=shop)
    assert (cut.shown, cut.left_out, "36 more images are left out" in cut.html) == (44, 36, True)
    assert [section["shown"] for section in content_of(cut.html)["sections"]] == [8, 12, 12, 12]
    largest = whole["images"][8 : 8 + whole["sections"][1]["size"]]
    assert [image["confidence"] for image in largest] == sorted(image["confidence"] for image in largest)
    assert [image["path"] for image in content_of(cut.html)["images"][8:20]] == [
        image["path"] for image in largest[:12]
    ]


def test_retrieval_with_no_source_shows_the_identities_found(cli):
    blobs("t", np.repeat(range(10, 16), 6), noise=0.1, centres=1)
    out, run = cli("adapt --target t.npz --task retrieve --out run")[1], "run"
    assert "36 images: 36 in 6 identities, 0 unmatched." in out
    assert "Identity 5" in dlstl.report(run).render("html")
    sections = content_of(dlstl.review(run, target="t.npz").html)["sections"]
    assert [(section["title"], section["size"]) for section in sections] == [(f"Identity {n}", 6) for n in range(6)]


def test_a_run_of_an_earlier_release_shows_its_source_pictures():
    page = dlstl.review(Path(__file__).parents[1] / "stored" / "format-1", target="handwritten:0-2", ask=3)
    assert content_of(page.html)["examples"][0].startswith("data:image/png")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out r.html --ask 3 --audit 3", "not both"),
        ("--out r.csv", "must end in .html"),
        ("--out mine.html", "exists"),
    ],
)
def test_bad_options_are_refused(options, message, run, digits, cli):
    Path("mine.html").write_text("<p>mine</p>")
    code, _, err = cli(f"review {run.run} --target {digits[1]} {options}")
    assert (code, message in err, Path("mine.html").read_text()) == (2, True, "<p>mine</p>")
