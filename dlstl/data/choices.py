"""What may follow DATA to settle how it is read: `labels.csv:label=breed,path=id`, or `photos:label=2`."""

import os
import re

from dlstl.errors import InputError

Choices = dict[str, str]

_KEY = "(?:path|label|camera|split|folder)="


def without_choices(typed: str) -> tuple[str, Choices]:
    found = re.fullmatch(f"(.+?):({_KEY}.*)", typed, re.DOTALL)
    if found is None or os.path.lexists(typed):
        return typed, {}
    pairs = (pair.partition("=") for pair in re.split(f"[,:](?={_KEY})", found[2]))
    return found[1], {key: value for key, _, value in pairs}


def check_choices(name: str, choices: Choices, *allowed: str) -> None:
    if unknown := choices.keys() - set(allowed):
        raise InputError(f"{name} has no {min(unknown)} to choose. Leave out {min(unknown)}=.")
