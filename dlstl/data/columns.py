"""Which of a label file's columns hold the path, the label, the camera and the split."""

from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache

import numpy as np
import pandas as pd

from dlstl.data.choices import Choices
from dlstl.data.names import split_named, whole_number, words
from dlstl.data.table import COLUMNS
from dlstl.errors import InputError, some


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


PATH_NAMES = _names(
    "path paths filepath filename file fname image img imagepath imgpath imagefile imagename imgname imagefilename"
)
_ID_NAMES = _names("id imageid imgid idcode name")
_USUAL = {
    "label": _names(
        "labels labelname labelid class classes classname classid classlabel category categoryname categoryid target "
        "y identity pid personid vehicleid individual individualid breed species diagnosis dx groundtruth"
    ),
    "camera": _names("cameras cam camid cameraid"),
    "split": _names("splits set subset dataset partition phase usage"),
}
_OURS = _names("confidence guess group")  # what dlstl prints beside `label`
_NEVER_LABELS = _names("text caption prompt description note notes comment url license width height size date index")
_ODD = 2  # a mark that is neither 0 nor 1


def heading(cell: str) -> str:
    """`File Name` and `file_name` are one heading."""
    return "".join(words(cell))


def _mark(cell: str) -> int:
    number = {"": 0, "false": 0, "true": 1}.get(cell.lower(), whole_number(cell))
    return number if number in (0, 1) else _ODD


@dataclass
class Columns:
    """`table` has the file's headings, or 1, 2, 3… if it has none. `found` gives a heading for each of our columns."""

    name: str
    table: pd.DataFrame
    choices: Choices
    has_header: bool
    found: dict[str, str] = field(default_factory=dict)
    one_hot: list[str] = field(default_factory=list)

    def find(self, names_files: Callable[[str], bool]) -> None:
        """`names_files` says whether a cell is the name of an image."""
        for column in COLUMNS:
            if column in self.choices:
                self._choose(column, self.choices[column])
        for column in COLUMNS:
            if column not in self.choices and (named := self._called({column})):
                if len(named) > 1:
                    raise InputError(f"{self.name}: the header has two columns called {column}.")
                self.found[column] = named[0]
        finders = {"path": lambda: self._path(names_files), "split": self._split, "camera": self._camera}
        for column, finder in {**finders, "label": self._label}.items():
            if column not in self.found and column not in self.choices and (candidates := finder()):
                if len(candidates) > 1:
                    raise InputError(
                        f"{self.name}: the {column} could be in any of the columns {some(candidates, 12)}. Choose "
                        f"one, as in {self.name}:{column}={candidates[0]}" + ", or label=none." * (column == "label")
                    )
                self.found[column] = candidates[0]
        if "path" not in self.found:
            raise InputError(
                f"{self.name}: no header with a path column, and no column names images near the file. "
                f"A manifest starts with: {','.join(COLUMNS)}"
            )
        self._refuse_slips()

    def cells(self, column: str) -> list[str]:
        if column == "label" and self.one_hot:
            return self._one_hot_labels()
        return self.table[self.found[column]].tolist() if column in self.found else [""] * len(self.table)

    def reading(self) -> str:
        parts = [
            column if heading(found) == column else f"{column} from column {found}"
            for column in COLUMNS
            if (found := self.found.get(column))
        ]
        parts += [f"label from the one-hot columns {some(self.one_hot, 3)}"] if self.one_hot else []
        unread = [other for other in self._rest() if heading(other) not in _OURS and other not in self.one_hot]
        text = "read " + ", ".join(parts) + (f"; these columns are not read: {some(unread, 12)}" if unread else "")
        if unread and not (self.one_hot or "label" in self.found or "label" in self.choices):
            text += f" (if one is the label, write {self.name}:label={unread[0]})"
        return text

    def _choose(self, column: str, typed: str) -> None:
        named = [other for other in self.table if other == typed] or self._called({heading(typed)})
        if named:
            self.found[column] = named[0]
        elif typed != "none":
            raise InputError(f"{self.name} has no column {typed}. It has: {some(self.table.columns, 12)}.")

    def _rest(self) -> list[str]:
        return [other for other in self.table if other not in self.found.values()]

    def _called(self, names: set[str] | frozenset[str]) -> list[str]:
        return [other for other in self._rest() if heading(other) in names]

    def _values(self, column: str) -> set[str]:
        return set(self.table[column]) - {""}

    def _path(self, names_files: Callable[[str], bool]) -> list[str]:
        sample = self.table.iloc[:: max(1, len(self.table) // 8)]
        for candidates in (self._called(PATH_NAMES), self._called(_ID_NAMES), self._rest()):
            if found := [other for other in candidates if 2 * sum(map(names_files, sample[other])) >= len(sample)]:
                with_suffix = [other for other in found if sample[other].str.contains(r"\.[A-Za-z]").any()]
                distinct = [other for other in found if self.table[other].is_unique]
                return with_suffix or distinct or found
        return self._called(PATH_NAMES)[:1] or ([] if self.has_header else self._rest()[:1])

    def _split(self) -> list[str]:
        named = self._called(_USUAL["split"])
        return [
            other
            for other in self._rest()
            if heading(other) not in _USUAL["label"] | _OURS
            and (other in named or len(self._values(other)) > 1)
            and self._values(other)
            and all(map(split_named, self._values(other)))
        ]

    def _camera(self) -> list[str]:
        return self._called(_USUAL["camera"])

    def _label(self) -> list[str]:
        named, rest = self._called(_USUAL["label"]), [o for o in self._rest() if heading(o) not in _OURS]
        binary = [] if named or self.table.empty else [o for o in rest if np.mean(self._marks([o]) == _ODD) <= 0.2]
        if len(binary) > 1 and np.mean(self._marks(binary).sum(axis=1) == 1) >= 0.5:
            self.one_hot = binary
            return []
        if named or (self.has_header and heading(self.found.get("path", "path")) == "path"):
            return self._without_codes(named)
        if not self.has_header:
            return rest
        repeating = [other for other in rest if 1 < len(self._values(other)) < (self.table[other] != "").sum()]
        return self._without_codes([other for other in repeating if heading(other) not in _NEVER_LABELS])

    def _without_codes(self, candidates: list[str]) -> list[str]:
        """Of a class's number and its name, the name."""
        named = [other for other in candidates if not all(value.isdecimal() for value in self._values(other))]
        if len(named) == 1 and len(self.table[candidates].drop_duplicates()) == self.table[candidates].nunique().min():
            return named
        return candidates

    def _marks(self, columns: list[str]) -> np.ndarray:
        return self.table[columns].map(cache(_mark)).to_numpy(dtype=np.int8)

    def _one_hot_labels(self) -> list[str]:
        marks = self._marks(self.one_hot)
        for row, column in np.argwhere(marks == _ODD)[:1]:
            raise InputError(f"{self.name}, row {self.table.index[row]}: {self.one_hot[column]} should be 0 or 1.")
        if len(several := np.flatnonzero(marks.sum(axis=1) > 1)):
            marked = some(np.array(self.one_hot)[marks[several[0]] == 1])
            raise InputError(
                f"{self.name}, row {self.table.index[several[0]]}: several classes are marked ({marked}), and an image "
                f"has one label. Leave one, or choose a column, as in {self.name}:label={self.one_hot[0]}"
            )
        prefixes = {other.partition("_")[0] for other in self.one_hot}  # pandas.get_dummies writes `label_cat`
        prefixed = len(prefixes) == 1 and heading(*prefixes) in {"label", *_USUAL["label"]}
        names = np.array([other.partition("_")[2] if prefixed else other for other in self.one_hot], dtype=object)
        return np.where(marks.any(axis=1), names[marks.argmax(axis=1)], "").tolist()

    def _refuse_slips(self) -> None:
        """Other columns are welcome, but one that is nearly ours would be dropped in silence."""
        for column in COLUMNS:
            for other in () if column in self.found or column in self.choices or self.one_hot else self._rest():
                if get_close_matches(heading(other), [column], cutoff=0.8):
                    raise InputError(
                        f"{self.name}: the header has {other} but no {column}. Rename that column, or write "
                        f"{self.name}:{column}={other} or {column}=none."
                    )
