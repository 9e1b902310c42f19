"""The arguments that several calls take, and the form in which the native module gets them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import TypedDict

from . import _native
from ._errors import StorageError, invalid
from ._reports import RevisionRef

StrPath = str | os.PathLike[str]
Revision = str | RevisionRef
Texts = str | Iterable[str]
Duration = timedelta | float | str
Files = Mapping[str, bytes | os.PathLike[str]]


class CommitOptions(TypedDict, total=False):
    message: str
    tags: Texts
    meta: Mapping[str, object]
    base: Revision | None
    exclude: Texts
    allow_broken: bool
    standalone: bool


def listed(texts: Texts) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def read_files(files: Files) -> list[tuple[str, bytes]]:
    return [(name, _read_file(name, source)) for name, source in files.items()]


def _read_file(name: str, source: object) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    # A string could be a path or the content, and storing a path as the content would lose the
    # file.
    if not isinstance(source, os.PathLike):
        raise invalid(f"give the file {name!r} as bytes or a Path, not {type(source).__name__}")
    try:
        return Path(source).read_bytes()
    except OSError as cause:
        message = f"cannot read {os.fspath(source)!r}: {cause.strerror}"
        raise StorageError(message, "bad_source") from cause


def commit_options(
    message: str = "",
    tags: Texts = (),
    meta: Mapping[str, object] | None = None,
    base: Revision | None = None,
    exclude: Texts = (),
    allow_broken: bool = False,
    standalone: bool = False,
) -> dict[str, object]:
    return {
        "message": message,
        "tags": listed(tags),
        "meta": {key: str(value) for key, value in (meta or {}).items()},
        "base": None if base is None else str(base),
        "exclude": listed(exclude),
        "allow_broken": allow_broken,
        "standalone": standalone,
    }


def size_of(name: str, size: int | str) -> int:
    """Bytes, from a number or from a text such as `5GB`."""
    try:
        return _native.parse_size(str(size))
    except ValueError as cause:
        raise invalid(f"{name}={size!r} is no size: {cause}") from None


def duration_of(name: str, duration: Duration) -> timedelta:
    """From seconds, or from a text such as `30d`."""
    try:
        if isinstance(duration, str):
            return _native.parse_duration(duration)
        span = duration if isinstance(duration, timedelta) else timedelta(seconds=duration)
    except (ValueError, OverflowError) as cause:
        raise invalid(f"{name}={duration!r} is no duration: {cause}") from None
    if span < timedelta():
        raise invalid(f"{name} must not be negative")
    return span


def forget_options(
    keep_last: int | None,
    keep_within: Duration | None,
    keep_every: int | timedelta | str | None,
    **others: object,
) -> dict[str, object]:
    for name, count in [("keep_last", keep_last), ("keep_every", keep_every)]:
        if isinstance(count, float) or (isinstance(count, int) and count < 0):
            raise invalid(f"{name} must be a whole number that is not negative, not {count}")
    period = None if isinstance(keep_every, int) else keep_every
    return {
        "keep_last": keep_last,
        "keep_within": None if keep_within is None else duration_of("keep_within", keep_within),
        "keep_every_step": keep_every if period is None else None,
        "keep_every_period": None if period is None else duration_of("keep_every", period),
        **others,
    }
