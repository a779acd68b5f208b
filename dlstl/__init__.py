"""Adapt an image model from a labelled source to an unlabelled target.

The verbs load on first use, so that importing this package, and `dlstl --help`, cost nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dlstl.errors import InputError, RunError

if TYPE_CHECKING:
    from dlstl.api.adapt import adapt, adapt_repeatedly, pretrain
    from dlstl.api.cache import cache
    from dlstl.api.describe import compare, describe, known_sets
    from dlstl.api.embed import embed
    from dlstl.api.evaluate import evaluate
    from dlstl.api.export import export
    from dlstl.api.load import load
    from dlstl.api.report import report
    from dlstl.api.review import review
    from dlstl.api.search import search
    from dlstl.api.transduce import transduce
    from dlstl.processes import together

_HOMES = {
    "adapt": "api.adapt",
    "adapt_repeatedly": "api.adapt",
    "pretrain": "api.adapt",
    "cache": "api.cache",
    "load": "api.load",
    "compare": "api.describe",
    "describe": "api.describe",
    "known_sets": "api.describe",
    "embed": "api.embed",
    "search": "api.search",
    "evaluate": "api.evaluate",
    "export": "api.export",
    "report": "api.report",
    "review": "api.review",
    "together": "processes",
    "transduce": "api.transduce",
}
__all__ = [
    "InputError",
    "RunError",
    "adapt",
    "adapt_repeatedly",
    "cache",
    "compare",
    "describe",
    "embed",
    "evaluate",
    "export",
    "known_sets",
    "load",
    "pretrain",
    "report",
    "review",
    "search",
    "together",
    "transduce",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dlstl' has no attribute {name!r}")
    import_module("dlstl.cache_home").cache_home()  # before the libraries that cache are loaded
    return getattr(import_module(f"dlstl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
