"""`--classes`: names with commas between, or a text file with one on each line."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from dlstl.data.names import known_spelling, one_spelling
from dlstl.errors import InputError

ClassNames = str | os.PathLike[str] | Sequence[str]


def read_class_names(given: ClassNames | None, known: Collection[str] = ()) -> tuple[str, ...]:
    """A name that is among the `known` classes is spelled as it is there."""
    if given is None:
        return ()
    if not isinstance(given, str | os.PathLike):
        names = list(given)
    elif os.path.isfile(file := os.path.expanduser(given)):  # noqa: PTH111, PTH113  (unlike Path's, they never raise)
        try:
            names = Path(file).read_text(encoding="utf-8-sig").splitlines()
        except UnicodeDecodeError:
            raise InputError(f"--classes {given}: not UTF-8 text. Save it as UTF-8.") from None
    elif "," not in file and (Path(file).suffix or not isinstance(given, str)):
        raise InputError(f"--classes {given}: there is no such file.")
    else:
        names = os.fspath(given).split(",")
    names = [name for name in map(str.strip, names) if name]
    spelled = known_spelling(one_spelling(names).values(), known)
    found = tuple(sorted(set(spelled.values()) - {""}))
    if len({*found, *known}) < 2:
        raise InputError("--classes needs two or more names: with commas between, or one on each line of a file.")
    return found
