"""The docs' commands and examples run as written, on tiny data and with short training."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from made import QUICK

import dlstl
from dlstl.pipeline import configure
from dlstl.recipes import load
from dlstl.recipes.presets import Preset
from dlstl.recipes.settings import Schedule

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, digits, cli, monkeypatch):
    stages = {stage: Schedule(**values) for stage, values in load.assignments(QUICK).items()}
    defaults = configure.defaults
    monkeypatch.setattr(configure, "defaults", lambda *given: [*defaults(*given), Preset("quick", "", **stages)])
    shutil.copytree(digits[0], "photos/studio")
    if "runs/digits" in page.read_text(encoding="utf-8"):
        dlstl.adapt("printed", "handwritten", out="runs/digits")
    Path("photos/shop").mkdir()
    for file in Path(digits[1]).glob("*/*"):
        shutil.copy(file, f"photos/shop/{file.parent.name}-{file.name}")
    shutil.copy(file, "new.png")
    Path("answers.csv").write_text(f"path,label\nphotos/shop/{file.parent.name}-{file.name},{file.parent.name}\n")
    ran = 0
    for language, block in blocks(page):
        if language == "python":
            exec(block, {})
            ran += 1
        for command in re.findall(r"(?:^|&& \.venv/bin/)dlstl (.*?)(?: > \S+|  # .*)?$", block, re.MULTILINE):
            code, _, err = cli("", *shlex.split(command))
            assert code == 0, (command, err)
            ran += 1
    assert ran


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        place = page.parent / file if file else page
        assert place.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", place.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_generated_pages_are_current():
    for file, page in runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"].items():
        assert (ROOT / "docs" / file).read_text(encoding="utf-8") == page(), "run python docs/generate.py"
