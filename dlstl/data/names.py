"""When two spellings are one name: of a class, a split or a file."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

from dlstl.errors import InputError

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "holdout", "heldout"), "test"),
    **dict.fromkeys(("query", "queries", "probe"), "query"),
    "gallery": "gallery",
}
_FILLERS = {"set", "data", "dataset", "split", "image", "images", "img", "imgs", "folder", "dir", "files"}


def normal(name: str) -> str:
    """Composed (NFC), with no space around it. A file name's bytes that are not UTF-8 are spelled out."""
    if not name.isascii():
        name = unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="backslashreplace"))
    return name.strip()


def folded(name: str) -> str:
    """What is left of a name without its case, spacing and Unicode form."""
    return " ".join(normal(name).casefold().split())


def words(name: str) -> list[str]:
    """`trainLabels_v2` is train, labels, v and 2."""
    return re.findall(r"[^\W\d_]+|\d+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def whole_number(cell: str) -> int | None:
    """The number that `1`, `01`, `1.0` or `1E+00` stands for, or None."""
    return int(float(cell)) if re.fullmatch(r"\d{1,15}(\.0+)?(E\+00)?", cell, re.IGNORECASE) else None


def split_named(name: str) -> str:
    """The split that a name such as `validation`, `training_set` or `val2017` stands for, or nothing."""
    meant = [word for word in words(name) if word not in _FILLERS and not word.isdecimal()]
    return _SPLIT_WORDS.get("".join(meant), "")


def split_within(name: str) -> tuple[str, tuple[str, ...]]:
    """The one split that a name such as `cars_train` mentions, or nothing; and its other words."""
    splits = {_SPLIT_WORDS[word] for word in words(name) if word in _SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else "", tuple(word for word in words(name) if word not in _SPLIT_WORDS)


def one_spelling(labels: Iterable[str]) -> dict[str, str]:
    """Each label of one set, and the commonest spelling of its class. Lone letters keep their case: `A` is not `a`."""
    counts = Counter(labels)
    chosen: dict[tuple[str, ...], str] = {}
    spellings = {}
    for label in sorted(counts, key=lambda label: (-counts[label], normal(label))):
        letters = re.findall(r"(?<![^\W_])[^\W\d_](?![^\W_])", normal(label))
        spellings[label] = chosen.setdefault((folded(label), *letters), normal(label))
    return spellings


def known_spelling(labels: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """Each label as the known class that it is. `1.0` is `1`, and -1 is no label unless it is a known class."""
    labels = set(labels)
    exact = {normal(name): name for name in known}
    alike: dict[str, list[str]] = {}
    for name in set(known):
        alike.setdefault(_whole(folded(name)), []).append(name)

    def spelled(label: str) -> str:
        if normal(label) in exact:
            return exact[normal(label)]
        matches = alike.get(_whole(folded(label)), [])
        if len(matches) == 1 and not (len(label) == 1 and matches[0] in labels):
            return matches[0]
        return "" if _whole(normal(label)) == "-1" else _whole(normal(label))

    return {label: spelled(label) for label in labels}


def given_spelling(labels: Iterable[str], known: Collection[str], file: str) -> dict[str, str]:
    """As `known_spelling`, for labels that will be learned from. New classes are welcome, but a slip is refused."""
    spellings = known_spelling(labels, known)
    for label in sorted(set(spellings.values()) - {"", *known}):
        if meant := [name for name in sorted(known) if _is_slip(label, name)]:
            raise InputError(
                f"{file} has the label {label}, which is nearly a known class. Did you mean {meant[0]}? "
                "If it is a new class, give it a name that differs more."
            )
    return spellings


def _whole(label: str) -> str:
    """A whole number without the `.0` that pandas and spreadsheets add."""
    number = re.fullmatch(r"(-?\d+)\.0+", label)
    return number[1] if number else label


def _is_slip(typed: str, name: str) -> bool:
    """Whether they differ by punctuation, accents, leading zeros or one keystroke. `type C` is no slip for `type B`."""
    if [int(n) for n in re.findall(r"\d{1,99}", typed)] != [int(n) for n in re.findall(r"\d{1,99}", name)]:
        return False
    ones, others = _bare_words(typed), _bare_words(name)
    one, other = "".join(ones), "".join(others)
    if one == other:
        signs = [re.findall(r"^-|[-+#]+$", label) for label in (typed, name)]  # `A+` is not `A-`
        return len(one) > 1 and signs[0] == signs[1] if one else typed.isdecimal() and name.isdecimal()
    if abs(len(one) - len(other)) > 1 or max(map(len, set(ones) ^ set(others)), default=0) < 3:
        return False
    start = _shared_start(one, other)
    end = _shared_start(one[start:][::-1], other[start:][::-1])
    wrong, right = one[start : len(one) - end], other[start : len(other) - end]
    swapped = len(wrong) == 2 and wrong == right[::-1]
    doubled = start > 0 and wrong + right == one[start - 1]
    plural = end == 0 and wrong + right == "s"
    return swapped or doubled or plural or (len(wrong) <= 1 and len(right) <= 1 and len(other) >= 5)


def _shared_start(one: str, other: str) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def _bare_words(name: str) -> list[str]:
    """The words without accents or digits. Other scripts' words stay whole."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", folded(name)))
    return re.findall(r"[^\W\d_]+", unicodedata.normalize("NFC", plain))
