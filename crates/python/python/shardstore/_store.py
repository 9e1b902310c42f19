"""The store, and its operations."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from . import _native
from ._arguments import (
    CommitOptions,
    Duration,
    Files,
    Revision,
    StrPath,
    Texts,
    commit_options,
    duration_of,
    forget_options,
    listed,
    read_files,
    size_of,
)
from ._arrays import describe
from ._diff import Diff
from ._errors import ConflictError, invalid
from ._follower import Follower
from ._live_tensors import Slices
from ._publisher import Publisher
from ._reports import (
    CheckoutReport,
    CheckReport,
    CommitReport,
    CopyReport,
    ExportReport,
    ForgetReport,
    GcReport,
    LogEntry,
    ModelSummary,
    RevisionRef,
    TagMove,
    TagReport,
    VerifyReport,
    build,
    parse,
)
from ._snapshot import Snapshot

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray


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
        return parse(CommitReport, self._handle.commit(source, model, commit_options(**options)))

    def commit_each(
        self, sources: Iterable[StrPath], model: str, **options: Unpack[CommitOptions]
    ) -> list[CommitReport]:
        """Commits checkpoints in natural order, with `step` and `source_time` as metadata.

        Those already stored make no new revision, so this is safe to run again.
        """
        paths: list[StrPath] = (
            [sources] if isinstance(sources, str | os.PathLike) else list(sources)
        )
        reports = self._handle.commit_each(paths, model, commit_options(**options))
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
        parsed, others = commit_options(**options), read_files(files or {})
        described = [describe(name, tensor) for name, tensor in tensors.items()]
        return parse(CommitReport, self._handle.commit_tensors((described, others), model, parsed))

    def publisher(self, model: str, *, tag: str | None = None) -> Publisher:
        """Begins a series of commits from memory, each of which moves `tag`.

        The publisher keeps the last step, so it need not read bases from the store. `model@tag`
        names both at once.
        """
        if tag is None and "@" in model:
            model, _, tag = model.partition("@")
        return Publisher(lambda: self._handle, model, tag)

    def follow(
        self,
        revision: Revision,
        tensors: Mapping[str, torch.Tensor | NDArray[Any]],
        *,
        slices: Slices | None = None,
        weight_set: str | None = None,
        staging_bytes: int | str | None = None,
    ) -> Follower:
        """Keeps `tensors` at what `revision` names, such as `model@live`, in place.

        They may be any of the revision's tensors, and hold any values; the nearer those are, the
        less is fetched. This call checks and hashes them, and `update()` changes them.

        `slices` says which part of the stored tensor one of them is, as `numpy.s_[:, 512:1024]`
        does. A DTensor needs no entry. `staging_bytes` bounds the memory for verified changes.
        """
        room = None if staging_bytes is None else size_of("staging_bytes", staging_bytes)
        options = weight_set, room
        return Follower(lambda: self._handle, str(revision), tensors, slices or {}, options)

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
        globs = listed(include), listed(exclude)
        return parse(CheckoutReport, self._handle.checkout(str(revision), folder, *globs, force))

    def export(
        self,
        revision: Revision,
        folder: StrPath,
        *,
        max_shard_size: int | str = "5GB",
        tensors: Texts = (),
        allow_broken: bool = False,
    ) -> ExportReport:
        """Writes the model as safetensors, without its training state, into a new or empty folder.

        `tensors` takes glob patterns. For the exact files, use `checkout`.
        """
        options = size_of("max_shard_size", max_shard_size), listed(tensors), allow_broken
        return parse(ExportReport, self._handle.export(str(revision), folder, *options))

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
        entries = json.loads(self._handle.log(model, listed(tensors), limit))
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
        globs = listed(tensors), listed(expect_only)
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

    def undo_tag(self, model: str, name: str, *, expect: Revision | None = None) -> TagReport:
        """Rolls a tag back by one move; with `expect`, only if it pins that revision now."""
        expected = expect.revision if isinstance(expect, RevisionRef) else expect
        return parse(TagReport, self._handle.undo_tag(model, name, expected))

    def tag_log(self, model: str, name: str, *, limit: int | None = None) -> list[TagMove]:
        """The moves of a tag, newest first, with the tries that lost to them."""
        return parse(list[TagMove], self._handle.tag_log(model, name, limit))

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

    def check(self, folder: StrPath, *, deep: bool = False, strict: bool = False) -> CheckReport:
        """`shardstore.check`, on this store's number of threads."""
        return parse(CheckReport, _native.check(folder, deep, strict, self._threads))

    def push(self, revision: Revision, other: Store | StrPath, *, all: bool = False) -> CopyReport:
        """Copies a revision and its tags to `other`, moving only what that lacks.

        `all` takes every revision of the model. A tag whose histories have forked raises
        `ConflictError`, once the rest is copied.
        """
        return _copy(self, self._other(other), revision, all)

    def pull(self, other: Store | StrPath, revision: Revision, *, all: bool = False) -> CopyReport:
        """Like `push`, from `other` to this store."""
        return _copy(self._other(other), self, revision, all)

    def forget(
        self,
        revisions: Revision | Iterable[Revision],
        *,
        keep_last: int | None = None,
        keep_within: Duration | None = None,
        keep_every: int | timedelta | str | None = None,
        files: Texts = (),
        training_state: bool = False,
        dry_run: bool = False,
    ) -> ForgetReport:
        """Marks revisions for `gc`: those named or, given a model, all that no `keep_` rule keeps.

        A duration is a `timedelta` or a text such as `30d`, and `keep_every` is that or a number
        of steps. With `files` or `training_state`, each revision only loses those.
        """
        given = [revisions] if isinstance(revisions, str | RevisionRef) else revisions
        names = [str(it) for it in given]
        if listed(files) and training_state:
            raise invalid("give either files= or training_state=")
        rules = keep_last, keep_within, keep_every
        options = forget_options(
            *rules, files=listed(files), training_state=training_state, dry_run=dry_run
        )
        if rules == (None, None, None):
            return parse(ForgetReport, self._handle.forget(names, options))
        if len(names) != 1:
            raise invalid("the keep_ rules take one model at a time")
        return parse(ForgetReport, self._handle.retain(names[0], options))

    def unforget(self, revision: Revision, *, dry_run: bool = False) -> list[RevisionRef]:
        """Brings back a forgotten revision, or all of a model's, if `gc` has not run."""
        return parse(list[RevisionRef], self._handle.unforget(str(revision), dry_run))

    def gc(
        self, *, dry_run: bool = False, thorough: bool = False, max_time: Duration | None = None
    ) -> GcReport:
        """Deletes forgotten revisions for good, and frees what nothing else needs.

        `thorough` leaves nothing of them, however much must be rewritten for that. After
        `max_time` it stops at the first chance, and the next `gc` goes on from there.
        """
        limit = None if max_time is None else duration_of("max_time", max_time)
        return parse(GcReport, self._handle.gc(dry_run, thorough, limit))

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

    def _other(self, other: Store | StrPath) -> Store:
        return other if isinstance(other, Store) else Store(other, threads=self._threads or None)


def check(folder: StrPath, *, deep: bool = False, strict: bool = False) -> CheckReport:
    """Says whether a folder or file is a whole model. Problems are reported, not raised.

    `deep` reads the data too. `strict` fails on warnings, and on weights that cannot be read.
    """
    return parse(CheckReport, _native.check(folder, deep, strict, 0))


def _copy(source: Store, destination: Store, revision: Revision, is_all: bool) -> CopyReport:
    report = parse(CopyReport, source._handle.copy_to(destination._handle, str(revision), is_all))
    if report.tag_conflicts:
        tags = ", ".join(f"{report.model}@{it.tag}" for it in report.tag_conflicts)
        raise ConflictError(
            f"the revisions were copied, but {destination.location} keeps its own {tags}; "
            "move a tag there with Store.tag(..., force=True)",
            "tag_conflict",
        )
    return report


def _store_of_rank(store: Store | StrPath | None) -> Store:
    """Unless the user has chosen a number of threads, the ranks of a node share its cores."""
    if isinstance(store, Store) and store._threads:
        return store
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    if not ranks.isdecimal() or int(ranks) < 2:
        return store if isinstance(store, Store) else Store(store)
    cores = min(len(os.sched_getaffinity(0)), (os.cpu_count() or 1) // int(ranks))
    return Store(store.location if isinstance(store, Store) else store, threads=max(1, cores))
