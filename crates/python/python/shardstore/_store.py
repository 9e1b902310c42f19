"""The store, and its operations."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from . import _native
from ._arrays import describe
from ._diff import Diff
from ._errors import StorageError, invalid
from ._reports import (
    CheckoutReport,
    CommitReport,
    LogEntry,
    ModelSummary,
    RevisionRef,
    TagReport,
    VerifyReport,
    build,
    parse,
)
from ._snapshot import Snapshot

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

StrPath = str | os.PathLike[str]
Revision = str | RevisionRef
Texts = str | Iterable[str]
Files = Mapping[str, bytes | os.PathLike[str]]


class CommitOptions(TypedDict, total=False):
    message: str
    tags: Texts
    meta: Mapping[str, object]
    base: Revision | None
    exclude: Texts
    allow_broken: bool
    standalone: bool


class Store:
    """A store in a folder or at `s3://bucket/prefix`. The first commit creates it.

    Without a location it is the command's: `$SHARDSTORE_STORE`, or else the user's data folder.
    A revision is written as for the command (`model`, `model@tag`, `model@step=500`, `model~1`),
    or is a report of a commit or an entry of a log.

    Calls release the GIL and stop at Ctrl-C, leaving the store whole. A store may be shared
    between threads, inherited by a forked process, and pickled.
    """

    def __init__(self, location: StrPath | None = None, *, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise invalid("threads must be at least 1, or None for one per core")
        self._threads = threads or 0
        named = None if location is None else os.fspath(location)
        self._opened: _native.Store | None = _native.Store(named, self._threads)
        self._location = self._opened.location()

    @property
    def location(self) -> str:
        """The store's absolute path or its address."""
        return self._location

    def commit(self, source: StrPath, model: str, **options: Unpack[CommitOptions]) -> CommitReport:
        """Checks a folder or one file, and stores it as the next revision of `model`.

        Once this returns, the revision is durable. If the latest has the same files and there is
        nothing new to record, none is made. `meta` values are recorded as text, `base` is the
        revision to code changes against, and `exclude` takes glob patterns.
        With `standalone`, the revision leans on no base and no source.
        """
        return parse(CommitReport, self._handle.commit(source, model, _commit_options(**options)))

    def commit_each(
        self, sources: Iterable[StrPath], model: str, **options: Unpack[CommitOptions]
    ) -> list[CommitReport]:
        """Commits checkpoints in natural order, with `step` and `source_time` as metadata.

        Those already stored make no new revision, so this is safe to run again.
        """
        paths: list[StrPath] = (
            [sources] if isinstance(sources, str | os.PathLike) else list(sources)
        )
        reports = self._handle.commit_each(paths, model, _commit_options(**options))
        return parse(list[CommitReport], reports)

    def commit_tensors(
        self,
        tensors: Mapping[str, torch.Tensor | NDArray[Any]],
        model: str,
        *,
        files: Files | None = None,
        **options: Unpack[CommitOptions],
    ) -> CommitReport:
        """Stores torch tensors or numpy arrays as a revision that checks out as safetensors.

        Those that are contiguous on the CPU are read where they lie, and must not change during
        the call. The others are copied first. `files` gives the bytes or the `Path` of other files,
        by their names in the revision. The options are those of `commit`.
        """
        parsed, others = _commit_options(**options), _read_files(files or {})
        described = [describe(name, tensor) for name, tensor in tensors.items()]
        return parse(CommitReport, self._handle.commit_tensors(described, others, model, parsed))

    def checkout(
        self,
        revision: Revision,
        folder: StrPath,
        *,
        include: Texts = (),
        exclude: Texts = (),
        force: bool = False,
    ) -> CheckoutReport:
        """Makes `folder` hold the revision's exact files, verified.

        `force` discards files in the way, even though the store has no copy of them.
        """
        globs = _listed(include), _listed(exclude)
        return parse(CheckoutReport, self._handle.checkout(str(revision), folder, *globs, force))

    @overload
    def open(
        self,
        revision: Revision,
        framework: Literal["np", "numpy"] = ...,
        *,
        weight_set: str | None = ...,
    ) -> Snapshot[NDArray[Any]]: ...

    @overload
    def open(
        self,
        revision: Revision,
        framework: Literal["pt", "torch"],
        device: str | torch.device = ...,
        *,
        weight_set: str | None = ...,
    ) -> Snapshot[torch.Tensor]: ...

    def open(
        self,
        revision: Revision,
        framework: str = "np",
        device: str | torch.device = "cpu",
        *,
        weight_set: str | None = None,
    ) -> Snapshot[Any]:
        """Opens a revision, to read single tensors, rows or files without a checkout.

        The tensors are those of `weight_set`: by default the model's and not the optimiser's.
        """
        return Snapshot(self._open, str(revision), framework, str(device), weight_set)

    def models(self) -> list[ModelSummary]:
        """The models, by name."""
        return parse(list[ModelSummary], self._handle.models())

    def log(self, model: str, *, tensors: Texts = (), limit: int | None = None) -> list[LogEntry]:
        """The revisions, newest first; with `tensors`, those that changed one that matches."""
        entries = json.loads(self._handle.log(model, _listed(tensors), limit))
        return [build(LogEntry, {**entry, "model": model}) for entry in entries]

    def diff(
        self,
        old: Revision | os.PathLike[str],
        new: Revision | os.PathLike[str],
        *,
        values: bool = False,
        tensors: Texts = (),
        expect_only: Texts = (),
    ) -> Diff:
        """Compares two revisions or folders. A folder is a `Path`, or begins with `/` or `./`.

        `values` reads the changed tensors and measures them. `tensors` narrows the list, and
        `expect_only` names the tensors that may have changed; both take glob patterns.
        """
        sides = [it if isinstance(it, os.PathLike) else str(it) for it in (old, new)]
        globs = _listed(tensors), _listed(expect_only)
        return parse(Diff, self._handle.diff(sides[0], sides[1], values, *globs))

    def resolve(self, revision: Revision) -> RevisionRef:
        """What `revision` means now."""
        return parse(RevisionRef, self._handle.resolve(str(revision)))

    def tag(
        self, revision: Revision, name: str, *, force: bool = False, expect: Revision | None = None
    ) -> TagReport:
        """Pins a revision. An existing tag moves only with `force`, or if it pins `expect`."""
        expected = expect.revision if isinstance(expect, RevisionRef) else expect
        return parse(TagReport, self._handle.tag(str(revision), name, force, expected))

    def untag(self, model: str, name: str) -> TagReport:
        """Removes a tag. Its revision stays."""
        return parse(TagReport, self._handle.untag(model, name))

    def verify(
        self, revision: Revision | None = None, *, against: StrPath | None = None
    ) -> VerifyReport:
        """Decodes one revision or the whole store. Damage is reported, not raised.

        With `against`, it also says whether every file in that folder is safely in the revision.
        """
        if against is None:
            named = None if revision is None else str(revision)
            return parse(VerifyReport, self._handle.verify(named))
        if revision is None:
            raise invalid("against= needs a revision")
        return parse(VerifyReport, self._handle.verify_against(str(revision), against))

    def __repr__(self) -> str:
        return f"shardstore.Store({self._location!r})"

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_opened": None}

    @property
    def _handle(self) -> _native.Store:
        if self._opened is None or self._opened.is_inherited():
            self._opened = _native.Store(self._location, self._threads)
        return self._opened

    def _open(self, revision: str) -> _native.Snapshot:
        return self._handle.open(revision)


def _store_of_rank(store: Store | StrPath | None) -> Store:
    """Unless the user has chosen a number of threads, the ranks of a node share its cores."""
    if isinstance(store, Store) and store._threads:
        return store
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    if not ranks.isdecimal() or int(ranks) < 2:
        return store if isinstance(store, Store) else Store(store)
    cores = min(len(os.sched_getaffinity(0)), (os.cpu_count() or 1) // int(ranks))
    return Store(store.location if isinstance(store, Store) else store, threads=max(1, cores))


def _listed(texts: Texts) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def _read_files(files: Files) -> list[tuple[str, bytes]]:
    return [(name, _read_file(name, source)) for name, source in files.items()]


def _read_file(name: str, source: object) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    # A string could be either, and a path that was stored as text would lose the file.
    if not isinstance(source, os.PathLike):
        raise invalid(f"give the file {name!r} as bytes or a Path, not {type(source).__name__}")
    try:
        return Path(source).read_bytes()
    except OSError as cause:
        message = f"cannot read {os.fspath(source)!r}: {cause.strerror}"
        raise StorageError(message, "bad_source") from cause


def _commit_options(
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
        "tags": _listed(tags),
        "meta": {key: str(value) for key, value in (meta or {}).items()},
        "base": None if base is None else str(base),
        "exclude": _listed(exclude),
        "allow_broken": allow_broken,
        "standalone": standalone,
    }
