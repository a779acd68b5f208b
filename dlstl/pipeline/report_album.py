"""What a run keeps for the readable part of its report: galleries, suspect source labels, copies and broken files."""

import numpy as np
import pandas as pd

from dlstl.data.copies import copies_in, grouped
from dlstl.data.table import Data
from dlstl.graph.features import centre
from dlstl.pseudo_labels.mislabelled import mislabelled
from dlstl.reporting.galleries import galleries
from dlstl.reporting.thumbnails import file_name, readable_text, thumbnails
from dlstl.runs.folder import Record

SIDE = 128  # pixels
_ACROSS = 8  # pictures in a row of the report
_MOST_GALLERIES = 100  # of each kind
_MOST_LISTED = 24


def target_galleries(table: pd.DataFrame, target: Data) -> list[Record]:
    """A few pictures of each label and group, from its surest image to its least sure."""
    paths, guesses, confidence = (table[column].to_numpy() for column in ("path", "guess", "confidence"))
    kept: dict[str, list[Record]] = {"doubtful": [], "group": [], "label": []}
    for gallery in galleries(table):
        if gallery.kind in kept and len(kept[gallery.kind]) < _MOST_GALLERIES:
            most = min(len(gallery.rows), _ACROSS * (1 if gallery.kind == "label" else 2))
            spread = np.linspace(len(gallery.rows) - 1, 0, most).round().astype(int)
            rows = gallery.rows[:most] if gallery.kind == "doubtful" else gallery.rows[spread]
            pictures = [
                {**picture, "guess": guesses[row], "confidence": float(confidence[row])}
                for row, picture in zip(rows, _pictures(target, paths[rows]), strict=True)
            ]
            kept[gallery.kind].append(
                {"kind": gallery.kind, "name": gallery.name, "count": len(gallery.rows), "pictures": pictures}
            )
    return [*kept["group"], *kept["doubtful"], *kept["label"]]


def suspect_labels(source: Data, features: np.ndarray, device: str) -> Record:
    """Source images that look like another class than their own, each beside its nearest image of that class."""
    rows, others = mislabelled(centre(features), source.codes("label"), device)
    paths, labels = source.column("path"), source.column("label")
    pairs = [
        [
            picture | {"label": label}
            for picture, label in zip(_pictures(source, paths[pair]), labels[pair], strict=True)
        ]
        for pair in np.stack([rows, others], 1)[:_MOST_LISTED]
    ]
    return {"checked": len(source), "count": len(rows), "pairs": pairs}


def faults(sets: dict[str, Data]) -> Record:
    """Files that could not be read, and images that stand more than once."""
    copies = copies_in(list(sets.values()))
    sides = copies.groupby("image")["set"].transform("nunique")
    found = {"in both the source and the target": grouped(copies[sides > 1])}
    for place, side in enumerate(sets):
        found[f"more than once in the {side}"] = grouped(copies[(sides == 1) & (copies["set"] == place)])
    unreadable = [path for data in sets.values() for path in data.unreadable]
    return {
        "unreadable": {"count": len(unreadable), "paths": [*map(readable_text, unreadable[:_MOST_LISTED])]},
        "copies": [
            {
                "where": where,
                "count": len(groups),
                "paths": [[*map(readable_text, g[:4])] for g in groups[:_MOST_LISTED]],
            }
            for where, groups in found.items()
            if groups
        ],
    }


def _pictures(data: Data, paths: np.ndarray) -> list[Record]:
    urls = thumbnails(data, paths, SIDE)
    return [{"name": file_name(path), "url": url} for path, url in zip(paths, urls, strict=True)]
