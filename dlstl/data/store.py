"""The cache on disk: a SQLite table of small values, larger files beside it, and a limit on the size of both."""

import math
import os
import re
import shutil
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from dlstl.cache_home import cache_home, is_writable
from dlstl.errors import InputError
from dlstl.processes import leads

LIMIT_GB = 20
_KEYS_PER_QUERY = 900
# Only names of this form are ever deleted, in case DLSTL_CACHE is a folder that holds other things.
_ENTRY = re.compile(r"[0-9a-f]{24}(\.(bin|digest|safetensors|(steps\.)?checkpoint))?")
_KINDS = ("images", "embeddings", "pretrained", "archives")


def cache_folder(kind: str = "") -> Path:
    folder = Path(os.path.expanduser(os.environ.get("DLSTL_CACHE") or cache_home())) / kind  # noqa: PTH111
    if not is_writable(folder.absolute()):
        raise InputError(f"The cache {folder} cannot be written to. Set DLSTL_CACHE to a folder that can.")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def limit_bytes() -> int:
    typed = os.environ.get("DLSTL_CACHE_GB") or LIMIT_GB
    with suppress(ValueError):
        if 0 <= float(typed) < math.inf:
            return round(float(typed) * 1e9)
    raise InputError(f"DLSTL_CACHE_GB is {typed}. Give a number of gigabytes, such as {LIMIT_GB}.")


def _database_file() -> Path:
    return cache_folder() / "dlstl.sqlite"


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    """One transaction. A damaged database is deleted, since all that it holds can be made again."""
    file = _database_file()
    try:
        with closing(sqlite3.connect(file, timeout=600)) as database, database:
            database.executescript(
                "PRAGMA page_size = 16384; PRAGMA auto_vacuum = FULL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, key TEXT UNIQUE, value BLOB);"
                # Apart, so that marking an entry as used does not write its value again.
                "CREATE TABLE IF NOT EXISTS uses (id INTEGER PRIMARY KEY, used REAL, bytes INTEGER);"
            )
            yield database
    except sqlite3.OperationalError as error:
        raise InputError(f"The cache {file} cannot be used ({error}). Set DLSTL_CACHE to another folder.") from None
    except sqlite3.DatabaseError:
        file.unlink(missing_ok=True)
        raise


def fetch(keys: Sequence[str]) -> dict[str, bytes]:
    """The values that are stored under any of these keys."""
    found: dict[str, bytes] = {}
    with suppress(sqlite3.DatabaseError), _database() as database:
        now = time.time()
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            part = keys[start : start + _KEYS_PER_QUERY]
            among = f"FROM entries WHERE key IN ({','.join('?' * len(part))})"
            found.update(database.execute(f"SELECT key, value {among}", part))
            if leads():
                database.execute(f"UPDATE uses SET used = ? WHERE id IN (SELECT id {among})", [now, *part])
    return found


def keep(values: Mapping[str, bytes]) -> None:
    if values and leads():
        with suppress(sqlite3.DatabaseError), _database() as database:
            now = time.time()
            database.executemany("INSERT OR IGNORE INTO entries (key, value) VALUES (?, ?)", values.items())
            database.executemany(
                "INSERT OR REPLACE INTO uses SELECT id, ?, ? FROM entries WHERE key = ?",
                ((now, len(value) + 2 * len(key) + 40, key) for key, value in values.items()),
            )


def _files() -> list[tuple[float, int, Path]]:
    """When each was last used, its size and its place. Whoever uses one touches it."""
    found = []
    for path in (path for kind in _KINDS for path in (cache_folder() / kind).glob("*") if _ENTRY.fullmatch(path.name)):
        with suppress(FileNotFoundError):  # another command has just removed it
            parts = path.rglob("*") if path.is_dir() else [path]
            found.append((path.stat().st_mtime, sum(part.lstat().st_size for part in parts), path))
    return found


def usage() -> dict[str, int]:
    """Bytes on disk, by kind."""
    sizes = dict.fromkeys(_KINDS, 0)
    sizes["embeddings"] = _database_file().stat().st_size if _database_file().exists() else 0
    for _, size, path in _files():
        sizes[path.parent.name] += size
    return sizes


def trim(limit: int | None = None) -> None:
    """Evict the least recently used entries, until the rest fit."""
    excess = sum(usage().values()) - (limit_bytes() if limit is None else limit)
    if excess <= 0 or not leads():
        return
    with suppress(sqlite3.DatabaseError), _database() as database:
        rows = []
        for _, size, entry in sorted([*_files(), *database.execute("SELECT used, bytes, id FROM uses")], key=_first):
            if excess <= 0 and limit != 0:
                break
            excess -= size
            if not isinstance(entry, Path):
                rows.append((entry,))
            elif entry.is_dir():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                with suppress(OSError):  # on Windows, another command may have it mapped
                    entry.unlink()
        for table in ("entries", "uses"):
            database.executemany(f"DELETE FROM {table} WHERE id = ?", rows)


def _first(entry: tuple) -> float:
    return entry[0]
