"""Options that several commands share."""

from typing import Annotated

from typer import Argument, Option

_SHARED = "Shared options"
DATA = "a known name, a folder, an archive, a label file or an .npz file"

OptionalRun = Annotated[str | None, Argument(metavar="[RUN]", help="A run whose model embeds the images.")]
Sources = Annotated[list[str], Option("--source", metavar="DATA", help=f"Labelled images: {DATA}. May be repeated.")]
Out = Annotated[str | None, Option(metavar="RUN", help="The run's folder. By default, one under ./runs.")]
Labels = Annotated[str | None, Option(metavar="FILE.csv", help="A manifest of some target images, to learn from.")]
Classes = Annotated[
    str | None, Option(metavar="NAMES", help="Class names with commas between, or a file with one on each line.")
]
Closed = Annotated[bool, Option("--closed", help="Vouch that every image is of a known class.")]
IgnoreCameras = Annotated[bool, Option("--ignore-cameras", help="Drop the cameras, and so the same-camera rule.")]
ScoredSplit = Annotated[str | None, Option(metavar="NAME", help="The split to score, or all.")]
TakenSplit = Annotated[str | None, Option(metavar="NAME", help="Take only this split's rows.")]

DataRoot = Annotated[
    str | None,
    Option(metavar="DIR", help="Where known sets lie. By default DLSTL_DATA, or ./data.", rich_help_panel=_SHARED),
]
Task = Annotated[str | None, Option(metavar="NAME", help="classify, few-shot or retrieve.", rich_help_panel=_SHARED)]
Backbone = Annotated[
    str | None, Option(metavar="NAME", help="A timm name, or a built-in net.", rich_help_panel=_SHARED)
]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N, mps or xpu.", rich_help_panel=_SHARED)]
Seed = Annotated[
    int | None, Option(metavar="N", min=0, max=2**32 - 1, help="The random seed.", rich_help_panel=_SHARED)
]
Recipe = Annotated[
    str | None,
    Option(
        metavar="NAME|FILE|RUN", help="A paper's experiment, a TOML file, or a run to repeat.", rich_help_panel=_SHARED
    ),
]
SettingsFile = Annotated[str | None, Option(metavar="FILE", help="A TOML file of settings.", rich_help_panel=_SHARED)]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated.", rich_help_panel=_SHARED),
]
Smoke = Annotated[bool, Option("--smoke", help="A few steps on a few images.", rich_help_panel=_SHARED)]
Json = Annotated[bool, Option("--json", help="Print one JSON object.", rich_help_panel=_SHARED)]
