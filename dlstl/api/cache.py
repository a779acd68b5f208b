"""`cache`."""

from dataclasses import dataclass

from dlstl.data import store


@dataclass(frozen=True)
class Cache:
    """Sizes are in bytes."""

    folder: str
    sizes: dict[str, int]
    limit: int


def cache(*, clear: bool = False) -> Cache:
    """What the cache holds; with `clear`, after emptying it."""
    if clear:
        store.trim(0)
    return Cache(str(store.cache_folder()), store.usage(), store.limit_bytes())
