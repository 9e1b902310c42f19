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

    Without a location, it is the same store that the command uses: `$SHARDSTORE_STORE`, or else one
    in the user's data folder.

    A revision can be given as a string, such as `model`, `model@tag`, `model@step=500` or
    `model~1`. The report of a commit and an entry of a log also work.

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

        Once this returns, the revision is durable. If the latest revision has the same files and
        there is nothing new to record, no revision is made.

        `meta` values are recorded as text, `base` is the revision to encode changes against, and
        `exclude` takes glob patterns. With `standalone`, the revision is not encoded against any
        other, so reading it needs no other revision's data.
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

        Contiguous tensors on the CPU are read in place, and must not change during the call. Others
        are copied first. `files` adds other files: it maps each name in the revision to bytes or a
        `Path`. The options are those of `commit`.
        """
        parsed, others = commit_options(**options), read_files(files or {})
        described = [describe(name, tensor) for name, tensor in tensors.items()]
        return parse(CommitReport, self._handle.commit_tensors((described, others), model, parsed))

    def publisher(self, model: str, *, tag: str | None = None) -> Publisher:
        """Begins a series of commits from memory, each of which moves `tag`.

        The publisher keeps the last step in memory, so it need not read it back from the store. The
        tag can also be given with the model, as `model@tag`.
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
        """Returns a follower that updates `tensors` in place to `revision`, such as `model@live`.

        The tensors may be any subset of the revision's, and may start with any values. The closer
        those are, the less is fetched. This call only checks and hashes them, and `update()`
        changes them.

        If a tensor is only part of the stored one, give that part in `slices`, such as `numpy.s_[:,
        512:1024]`. A DTensor needs no entry. `staging_bytes` limits the memory that holds verified
        changes before they are applied.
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
        """The revisions, newest first. With `tensors`, only those that changed a matching one."""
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
        """The exact revision that a name such as `model@tag` refers to now."""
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
        """The moves of a tag, newest first, including refused ones."""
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
        """Copies a revision and its tags to `other`. Only the data that it lacks is sent.

        `all` copies every revision of the model. If a tag was moved differently in the two stores,
        everything else is copied, and then `ConflictError` is raised.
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
        """Marks revisions for `gc` to delete.

        Name the revisions, or name one model and give `keep_` rules. Every revision that no rule
        keeps is then forgotten.

        A duration is a `timedelta` or a text such as `30d`. `keep_every` takes a duration or a
        number of steps. With `files` or `training_state`, only those parts are dropped, and the
        rest of each revision stays.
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

        `thorough` removes all their data, however much must be rewritten. After `max_time`, it
        stops at the first safe point, and the next `gc` continues from there.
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
