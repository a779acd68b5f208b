"""Zip and tar files. Each is unpacked once into the cache, and read as a folder."""

import errno
import os
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

from dlstl.data.cache import digest_of, stamp
from dlstl.data.store import cache_folder
from dlstl.errors import InputError
from dlstl.processes import by_leader, locked
from dlstl.progress import log
from dlstl.runs.atomic import write

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_BYTES = 20 * 10**9
MAX_FILES = 1_000_000
MAX_GROWTH = 200  # times the archive's own size, once past `_SMALL` bytes; images hardly compress at all
_SMALL = 10**8

Member = tuple[str, int, Callable[[], IO[bytes] | None] | None]  # its name and size, and what opens it if it is a file


def unpacked(archive: Path) -> Path:
    """The folder that holds the archive's content."""
    home = cache_folder("archives") / stamp(str(archive))
    folder, seal = home / archive.name, home.with_suffix(".digest")

    def unpack() -> None:
        if not (seal.exists() and seal.read_bytes() == _state(folder)):
            shutil.rmtree(home, ignore_errors=True)
            try:
                _unpack(archive, folder)
            except BaseException:
                shutil.rmtree(home, ignore_errors=True)
                raise
            write(seal, _state(folder))
        for used in (home, seal):
            os.utime(used)

    with locked(home.with_suffix(".lock")):
        by_leader(unpack)
    return folder


def _state(folder: Path) -> bytes:
    """Changes if any file in the folder is lost or altered."""
    files = sorted(
        (str(file), (s := file.stat()).st_size, s.st_mtime_ns) for file in folder.rglob("*") if file.is_file()
    )
    return digest_of(folder.is_dir(), files).encode()


def _unpack(archive: Path, folder: Path) -> None:
    most = min(MAX_BYTES, max(_SMALL, MAX_GROWTH * archive.stat().st_size))
    folder.mkdir(parents=True)
    with _members(archive) as members:
        total = 0
        for count, (name, size, _) in enumerate(members(), 1):
            total += size
            if total > most or count > MAX_FILES:
                raise InputError(
                    f"{archive} is past the limit for an archive: {MAX_BYTES / 1e9:g} GB unpacked, {MAX_GROWTH} times "
                    f"its own size, or {MAX_FILES:,} files. Unpack it yourself, and give the folder."
                )
            path = PureWindowsPath(name)  # which splits at either slash, and knows a drive
            if path.anchor or ".." in path.parts:
                raise InputError(f"{archive} holds {name}, which would be written outside its folder. Pack it again.")
        links = 0
        for name, _, open_member in members():
            if open_member is None or (source := open_member()) is None:
                links += 1
                continue
            file = folder.joinpath(*PureWindowsPath(name).parts)
            file.parent.mkdir(parents=True, exist_ok=True)
            with source, file.open("wb") as stream:
                shutil.copyfileobj(source, stream)
    if links:
        log.warning("%s: skipped %d links or devices", archive, links)


@contextmanager
def _members(archive: Path) -> Iterator[Callable[[], Iterator[Member]]]:
    """Yields what lists the members other than folders. A fault in the archive is raised as an InputError."""
    try:
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                yield lambda: (
                    (_zip_name(each), each.file_size, None if _is_link(each) else partial(zipped.open, each))
                    for each in zipped.infolist()
                    if not each.filename.endswith(("/", "\\"))
                )
        else:
            with tarfile.open(archive) as tar:
                yield lambda: (
                    (each.name, each.size, partial(tar.extractfile, each) if each.isreg() else None)
                    for each in tar
                    if not each.isdir()
                )
                tar.fileobj.seek(tar.offset)
                if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile stops there in silence
                    raise tarfile.ReadError("it is cut off or damaged")
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each kind of compression fails in ways of its own
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        cause = str(error).partition("\n")[0].rstrip(":.")
        raise InputError(f"{archive} cannot be unpacked ({cause}). Fetch or pack it again.") from None


def _is_link(member: zipfile.ZipInfo) -> bool:
    return stat.S_ISLNK(member.external_attr >> 16)


def _zip_name(member: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 names without the flag that says so, and zipfile then takes them for cp437."""
    return member.filename if member.flag_bits & 0x800 else os.fsdecode(member.filename.encode("cp437"))
