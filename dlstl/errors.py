"""The two ways a command fails on purpose. Each message says what is wrong and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The user's files or options cannot be used. The command line exits with 2."""


class RunError(RuntimeError):
    """Work that had started cannot go on. The command line exits with 1."""


def suggestion(typed: str, choices: Iterable[str]) -> str:
    """A sentence to end a message with, naming the closest choice; empty if none is close."""
    close = get_close_matches(typed.lower(), list(choices), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def some(names: Iterable[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
