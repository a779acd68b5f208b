"""A run's figures. Each takes plain arrays, and draws text as text, never as mathematics."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dlstl.runs.folder import Record
from dlstl.runs.sample import Sample

BLUE, ORANGE, GREY, GREEN, RED = "#2b6cb0", "#e07b16", "#8a94a3", "#1a8f55", "#d6333c"
STYLE = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}
_WIDTH = 9.0  # inches
_SIGNS = {
    "changed": "Pseudo-labels changed",
    "rejected": "Left out of training",
    "cut": "Graph edges between labels",
    "largest_class": "Largest class",
    "classes": "Classes in use",
    "outliers": "Outliers",
    "clusters": "Clusters",
    "cameras_per_cluster": "Cameras in a cluster",
}
_COUNTS = ("classes", "clusters", "cameras_per_cluster")  # the other signs are shares
_MOST_COLOURS, _OTHER = 18, "#c4c9d1"
_MARKERS = {"source": "o", "target": "^"}


def _panels(count: int, height: float, across: int = 3, width: float = _WIDTH) -> tuple[Figure, list[Axes]]:
    across = min(across, count)
    down = -(-count // across)
    figure = Figure((width, height * down), layout="constrained")
    return figure, [figure.add_subplot(down, across, place + 1) for place in range(count)]


def _short(text: str, most: int = 18) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def curves(rounds: list[Record]) -> Figure | None:
    """Each label-free sign, and each stage's losses, round by round; or None if nothing was trained."""
    signs = [key for key in _SIGNS if any(key in entry["signs"] for entry in rounds)]
    stages = list(dict.fromkeys(entry["stage"] for entry in rounds if entry["losses"]))
    if not stages:
        return None
    figure, panels = _panels(len(signs) + len(stages), 2.1)
    for key, axes in zip(signs, panels, strict=False):
        axes.plot(
            *zip(*((e["round"], e["signs"][key]) for e in rounds if key in e["signs"]), strict=True), ".-", c=BLUE
        )
        axes.set(title=_SIGNS[key], ylim=(0, axes.get_ylim()[1] * 1.05))
        if key not in _COUNTS:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    for stage, axes in zip(stages, panels[len(signs) :], strict=True):
        entries = [entry for entry in rounds if entry["stage"] == stage]
        for term in dict.fromkeys(term for entry in entries for term in entry["losses"]):
            axes.plot([e["round"] for e in entries], [e["losses"].get(term, np.nan) for e in entries], ".-", label=term)
        axes.set(title=f"Losses in {stage}", ylim=(0, axes.get_ylim()[1] * 1.4))  # with room for the legend
        axes.legend(fontsize=8, ncols=3, loc="upper center", handlelength=1, columnspacing=0.8)
    for axes in panels:
        axes.set_xlabel("round")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def tsne(sample: Sample, moments: Sequence[str], target_labels: np.ndarray) -> Figure:
    """Both domains in one map, coloured by domain and by label. With no source, the target alone, by label."""
    from sklearn.manifold import TSNE

    labels = {"source": sample["source_labels"]} if "source_labels" in sample else {}
    labels["target"] = target_labels
    names = np.concatenate(list(labels.values()))
    sides = np.repeat(list(labels), [len(each) for each in labels.values()])
    ways = ("domain", "label") if len(labels) > 1 else ("label",)
    palette = _palette(names)
    colours = {
        "domain": to_rgba_array(np.where(sides == "source", BLUE, ORANGE)),
        "label": to_rgba_array([palette.get(name, _OTHER) for name in names]),
    }
    count = len(ways) * len(moments)
    figure, panels = _panels(count, 3.9, 2, _WIDTH if count > 1 else 6)
    for column, moment in enumerate(moments):
        features = np.concatenate([sample[f"{side}_{moment}"] for side in labels]).astype(np.float32)
        mapper = TSNE(perplexity=min(30, (len(features) - 1) / 3), max_iter=500, init="random", random_state=0)
        points = mapper.fit_transform(features)
        for way, axes in zip(ways, panels[column :: len(moments)], strict=True):
            for side in labels:
                (across, up), shades = points[sides == side].T, colours[way][sides == side]
                axes.scatter(across, up, s=14, c=shades, marker=_MARKERS[side], alpha=0.75, lw=0)
            title = f"{moment.capitalize()}, by {way}" if len(moments) > 1 else f"By {way}"
            axes.set(title=title, xticks=[], yticks=[])
            axes.spines[:].set(visible=True, color="#dde1e7")
    if len(labels) > 1:
        keys = [_key(BLUE, _MARKERS["source"]), _key(ORANGE, _MARKERS["target"])]
        figure.legend(keys, list(labels), loc="outside upper right", ncols=2)
    if set(names) - set(palette):
        palette[_rest_of(set(names) - set(palette))] = _OTHER
    keys = [_key(colour, "s") for colour in palette.values()]
    figure.legend(keys, [*map(_short, palette)], loc="outside lower center", ncols=6 if count > 1 else 4)
    return figure


def _palette(names: np.ndarray) -> dict[str, str]:
    """A colour for each of the commonest names. Grey is kept for the rest."""
    commonest = [name for name, _ in Counter(names[names != ""].tolist()).most_common(_MOST_COLOURS)]
    shades = [to_hex(colormaps["tab20"](at)) for light in (0, 1) for at in range(light, 20, 2) if at // 2 != 7]
    return dict(zip(sorted(commonest), shades, strict=False))


def _rest_of(names: set[str]) -> str:
    return "(no label)" if names == {""} else "(the rest)"


def _key(colour: str, marker: str) -> Line2D:
    return Line2D([], [], color=colour, marker=marker, linestyle="")


def confusion(matrix: np.ndarray, classes: Sequence[str]) -> Figure:
    side = min(_WIDTH, 3.5 + 0.18 * len(classes))
    figure, (axes,) = _panels(1, side, width=side)
    shares = matrix / np.maximum(1, matrix.sum(1, keepdims=True))
    axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1)  # the root, so that small confusions show
    axes.set(xlabel="predicted", ylabel="true")
    if len(classes) <= 40:
        names = [_short(name) for name in classes]
        axes.set_xticks(range(len(names)), names, rotation=90 if max(map(len, names)) > 2 else 0)
        axes.set_yticks(range(len(names)), names)
        for row, column in zip(*matrix.nonzero(), strict=True):
            colour, size = "white" if shares[row, column] > 0.4 else "black", 8 if len(names) < 16 else 6
            axes.text(column, row, str(matrix[row, column]), ha="center", va="center", size=size, color=colour)
    return figure


def cmc(after: Sequence[float], before: Sequence[float] | None) -> Figure:
    figure, (axes,) = _panels(1, 3.2, width=5.5)
    for values, name, colour in ((before, "source only", GREY), (after, "this model", BLUE)):
        if values:
            axes.plot(range(1, 21), values[:20], ".-", c=colour, label=name)
    axes.set(xlabel="rank", ylabel="queries with a match by then, %", ylim=(0, 101), xticks=[1, 5, 10, 15, 20])
    axes.legend(loc="lower right")
    return figure


def factor_histograms(factors: dict[str, np.ndarray]) -> Figure:
    """A panel for each model's factor values, by title."""
    figure, panels = _panels(len(factors), 2.4)
    for (title, values), axes in zip(factors.items(), panels, strict=True):
        axes.hist(values.ravel().astype(float), 40, range=(0, 1), density=True, color=BLUE)
        axes.set(title=title, xlabel="factor value", yticks=[])
    return figure


def pictures(
    images: np.ndarray, captions: np.ndarray | None = None, frames: np.ndarray | None = None, gap_after: int = 0
) -> Figure:
    """A sheet of (rows, columns, H, W, 3) images, each with its caption and frame colour, if it has one."""
    down, across, height, width, _ = images.shape
    tall = height / width
    pitch = tall + (0.14 if captions is None else 0.2 + 0.22 * (1 + max(text.count("\n") for text in captions.flat)))
    span = 1.14 * across + 0.4 * bool(gap_after)
    inch = min(0.8, _WIDTH / span)
    figure = Figure((span * inch, down * pitch * inch))
    axes = figure.add_axes((0, 0, 1, 1))
    for row, column in np.ndindex(down, across):
        left, top = 0.07 + 1.14 * column + 0.4 * (0 < gap_after <= column), 0.07 + pitch * row
        axes.imshow(images[row, column], extent=(left, left + 1, top + tall, top), interpolation="bilinear")
        if frames is not None and frames[row, column]:
            dashed = "--" if frames[row, column] == RED else "-"  # not by colour alone
            axes.add_patch(Rectangle((left, top), 1, tall, fill=False, ec=frames[row, column], lw=2.5, ls=dashed))
        if captions is not None:
            text = "\n".join(_short(line, 14) for line in str(captions[row, column]).split("\n"))
            axes.text(left + 0.5, top + tall + 0.05, text, ha="center", va="top", size=7)
    axes.set(xlim=(0, span), ylim=(down * pitch, 0))
    axes.set_axis_off()
    return figure
