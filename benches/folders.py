"""Measures and compares folders."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from .process import BenchError

Contents = Mapping[str, Iterable[bytes]]
"""Files by their relative paths, each as the blocks that it is made of."""


def files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in files(folder))


def room(folder: Path) -> int:
    """Like `size`, but the holes of sparse files are free."""
    stats = (path.stat() for path in files(folder))
    return sum(min(stat.st_size, stat.st_blocks * 512) for stat in stats)


def blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 20):
            yield block


def read(folder: Path) -> Contents:
    return {str(path.relative_to(folder)): blocks(path) for path in files(folder)}


def warm(folder: Path) -> None:
    """Brings the files into the page cache, so that the first tool to read them pays no more."""
    for path in files(folder):
        for _ in blocks(path):
            pass


def cool(folder: Path) -> None:
    """Drops the files from the page cache."""
    os.sync()
    for path in files(folder):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write(folder: Path, contents: Contents) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, parts in contents.items():
        with (folder / name).open("wb") as file:
            file.writelines(parts)


def compare(folder: Path, expected: Contents) -> None:
    if odd := set(read(folder)) ^ set(expected):
        raise BenchError(f"{folder} and its source differ in which files they have: {sorted(odd)}")
    for name, parts in expected.items():
        with (folder / name).open("rb") as file:
            if any(file.read(len(part)) != part for part in parts) or file.read(1):
                raise BenchError(f"{folder / name} differs from its source")
