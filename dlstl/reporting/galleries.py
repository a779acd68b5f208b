"""The target divided as a person would sort it: doubtful images, each new group, and each class."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

Kind = Literal["doubtful", "group", "label", "unreadable"]


@dataclass(frozen=True)
class Gallery:
    kind: Kind
    name: str
    rows: np.ndarray  # places in the table, least confident first


def galleries(table: pd.DataFrame) -> list[Gallery]:
    """Every row of a table of predictions, once. Groups and labels come largest first."""
    order = np.argsort(table["confidence"].to_numpy(), kind="stable")
    label, guess, group = (table[column].to_numpy(dtype=object)[order] for column in ("label", "guess", "group"))
    neither = (label == "") & (group == "")
    names: dict[Kind, np.ndarray] = {
        "doubtful": np.where(neither & (guess != ""), "doubtful", ""),
        "group": np.where(label == "", group, ""),
        "label": label,
        "unreadable": np.where(neither & (guess == ""), "unreadable", ""),
    }
    found = []
    for kind, column in names.items():
        members = pd.Series(order).groupby(pd.Index(column, dtype=object)).indices
        largest_first = sorted(members.keys() - {""}, key=lambda name: (-len(members[name]), len(name), name))
        found += [Gallery(kind, name, order[members[name]]) for name in largest_first]
    return found


def title_of(kind: str, name: str, *, identities: bool) -> str:
    if kind == "label":
        return f"Identity {name}" if identities else name
    if kind == "doubtful" and identities:
        return "Unmatched"
    return name if kind == "group" else name.capitalize()
