"""The commands to suggest after a run, ready to paste into a shell."""

import re
import shlex
from pathlib import Path

from dlstl.runs.results import Result


def next_steps(result: Result, *, new_groups: bool = False) -> list[tuple[str, str]]:
    """Each step's purpose and its command, the most useful first."""
    run, target = str(result.run), result.target or "DATA"
    review = "review", run, "--target", target
    if result.source == result.target:  # only pretrained
        return [("Adapt it to your images", _command("adapt", *_source(result), "--target", "DATA", "--from", run))]
    if result.task == "retrieve":
        return [
            ("Look at the identities found", _command(*review, "--out", "review.html")),
            ("Save a gallery", _command("embed", run, target, "--out", "gallery.npz")),
            ("Search it with a photo", _command("search", run, "--query", "photo.jpg", "--gallery", "gallery.npz")),
        ]
    steps = [
        ("Name the new groups, and correct mistakes", _command(*review, "--out", "review.html")),
        ("Label the images that would help most", _command(*review, "--ask", "20", "--out", "review.html")),
        ("Measure the accuracy on a sample", _command(*review, "--audit", "100", "--out", "audit.html")),
        ("Sort the images into folders", _command("transduce", run, "--target", target, "--sort", "sorted")),
    ]
    return steps[not new_groups : 2 if result.metrics else 3] + steps[3:]


def report_command(result: Result) -> str:
    return _command("report", str(result.run), "--out", "report.html")


def after_review(result: Result, target: str, file: str, *, audit: bool, split: str | None) -> str:
    """The command that reads what the review page saves."""
    run = str(result.run)
    if audit:
        return _command("evaluate", run, "--target", target, *(["--split", split] if split else []), "--audit", file)
    if result.task == "retrieve":
        return _command("evaluate", run, "--target", file)
    settings = "--recipe", run, *(["--set", "shots=0"] if result.task == "few-shot" else [])
    return _command(
        "adapt", *_source(result), "--target", target, "--labels", file, *settings, "--out", _next_name(run)
    )


def _source(result: Result) -> list[str]:
    """Sets that were used together are named with a plus between."""
    name = result.source or ""
    return [
        word for part in ([name] if Path(name).exists() else name.split("+")) if part for word in ("--source", part)
    ]


def _next_name(run: str) -> str:
    """`shop` is followed by `shop-2`, and that by `shop-3`."""
    stem = re.sub(r"-\d{1,3}$", "", str(Path(run)) if Path(run).name else str(Path(run).resolve()))
    number = 2
    while Path(f"{stem}-{number}").exists():
        number += 1
    return f"{stem}-{number}"


def _command(*words: str) -> str:
    return shlex.join(["dlstl", *words])
