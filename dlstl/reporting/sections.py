"""Which figures a run has, and what to say about each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from dlstl.reporting import figures
from dlstl.runs.folder import Run
from dlstl.runs.sample import Sample, read_sample


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    caption: str
    figure: Figure


def sections(run: Run, source_regs: Run | None = None) -> Iterator[Section]:
    """`source_regs` is a run of that CFSM variant on the same data, for the middle one of the paper's histograms."""
    results, sample, rounds = run.results(), read_sample(run.sample_file), run.log()
    details, adapted = results["details"], results["method"] != "source-only"
    yield _map(sample, adapted)
    if "confusion" in details:
        matrix = figures.confusion(np.array(details["confusion"]), details["classes"])
        yield Section("confusion", "Confusion matrix", "Scored images, by their true and predicted class.", matrix)
    if "cmc" in details:
        curve = figures.cmc(details["cmc"], details.get("cmc_before") if adapted else None)
        yield Section("cmc", "CMC curve", "How far down the ranking a query's first true match lies.", curve)
    if "target_factors_after" in sample:
        caption = "The target's factor values. The entropy loss drives them to 0 or 1."
        factors = {"Source only": sample["target_factors_before"]} if "target_factors_before" in sample else {}
        if source_regs is not None:
            factors["Source with entropy"] = read_sample(source_regs.sample_file)["target_factors_after"]
        factors["This model"] = sample["target_factors_after"]
        yield Section("factors", "Factors", caption, figures.factor_histograms(factors))
    if "target_images" in sample:
        yield from _picture_sections(sample)
    if curves := figures.curves(rounds):
        caption = "None of these uses a target label. In a healthy run, fewer labels change with each round."
        yield Section("rounds", "Round by round", caption, curves)


def _map(sample: Sample, adapted: bool) -> Section:
    predicted = "target_predicted" in sample and not (sample["target_labels"] != "").any()
    labels = sample["target_predicted" if predicted else "target_labels"]
    changed = adapted and not np.array_equal(sample["target_before"], sample["target_after"])
    caption = "Each point is an image, and alike images lie together (t-SNE of a sample)."
    if "source_labels" in sample:
        caption += (
            " Where the classes are shared, source and target should overlap. New ones form clusters of their own."
        )
    caption += " The target is coloured by its predicted labels." * predicted
    figure = figures.tsne(sample, ("before", "after") if changed else ("after",), labels)
    return Section("tsne", "A map of the images", caption, figure)


def _picture_sections(sample: Sample) -> Iterator[Section]:
    if "match_images" in sample:
        images = np.concatenate([sample["query_images"][:, None], sample["match_images"]], axis=1)
        frames = np.where(sample["match_right"], figures.GREEN, figures.RED)
        sheet = figures.pictures(images, frames=np.insert(frames, 0, "", axis=1), gap_after=1)
        caption = (
            "Random queries, each with its first matches. A solid green frame is right, and a dashed red one wrong."
        )
        yield Section("matches", "Ranked matches", caption, sheet)
    if "source_images" in sample:
        caption = "Target images in the top row. Below each, the nearest in a sample of the source, with their labels."
        yield Section("nearest", "Nearest source images", caption, _nearest_source(sample))
    if "source_factors_after" in sample:
        caption = "A row for each factor that varies most: its strongest source images, then target images."
        yield Section("strongest", "What the factors respond to", caption, _strongest(sample))
    yield _least_certain(sample)


def _least_certain(sample: Sample) -> Section:
    count = len(sample["unsure_images"])
    shape = (2, count // 2) if count > 12 else (1, count)
    notes = np.char.strip(
        [f"{n}\n{c:.2f}" for n, c in zip(sample["unsure_labels"], sample["unsure_confidence"], strict=True)]
    )
    images, notes = (
        part[: shape[0] * shape[1]].reshape(*shape, *part.shape[1:]) for part in (sample["unsure_images"], notes)
    )
    sureness = (
        "predicted class and its probability" if sample["unsure_labels"][0] else "similarity to the nearest other"
    )
    caption = (
        f"The target images that the model is least sure of, with their {sureness}. Look here for junk and surprises."
    )
    return Section("unsure", "Least certain images", caption, figures.pictures(images, notes))


def _nearest_source(sample: Sample) -> Figure:
    count = len(sample["target_after"])
    rows = np.linspace(0, count - 1, min(12, count)).astype(int)
    similarities = sample["target_after"][rows].astype(np.float32) @ sample["source_after"].astype(np.float32).T
    found = np.argsort(-similarities, axis=1)[:, :3].T
    images = np.concatenate([sample["target_images"][rows][None], sample["source_images"][found]])
    captions = np.concatenate([sample["target_labels"][rows][None], sample["source_labels"][found]])
    frames = np.full(captions.shape, "", dtype=object)
    frames[0] = figures.ORANGE
    return figures.pictures(images, captions, frames)


def _strongest(sample: Sample) -> Figure:
    top = np.argsort(-sample["target_factors_after"].astype(np.float32).var(0))[:6]
    halves = [
        sample[f"{side}_images"][np.argsort(-sample[f"{side}_factors_after"][:, top], axis=0)[:10].T]
        for side in ("source", "target")
    ]
    return figures.pictures(np.concatenate(halves, axis=1), gap_after=halves[0].shape[1])
