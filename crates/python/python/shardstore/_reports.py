"""What operations return. The fields are those of the command's `--json`."""

import json
from dataclasses import MISSING, Field, dataclass, field, fields, is_dataclass
from datetime import datetime
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

T = TypeVar("T")


@dataclass(frozen=True)
class RevisionRef:
    """Names one revision by its id. It can be passed wherever a revision is expected."""

    model: str
    revision: str

    def __str__(self) -> str:
        return f"{self.model}@{self.revision}"


@dataclass(frozen=True)
class Finding:
    """Something that the check of a folder found."""

    severity: Literal["error", "warning", "note"]
    code: str
    path: str
    tensor: str | None
    message: str


@dataclass(frozen=True)
class CommitReport(RevisionRef):
    """What a commit stored. `stored_bytes` is how much the store grew, not counting its index.

    If `forgotten` or `thinned` is true, nothing was stored, because the same files were stored
    before. That earlier revision has since been forgotten, or replaced by this one with fewer
    files.
    """

    created: bool
    files: int
    bytes: int
    stored_bytes: int
    new_bytes: int
    delta_bytes: int
    reused_bytes: int
    new_tensors: int
    reused_tensors: int
    base: RevisionRef | None
    tags: list[str]
    left_out: list[str]
    findings: list[Finding]
    forgotten: bool = False
    thinned: bool = False
    derived_bytes: int = 0


@dataclass(frozen=True)
class CheckoutReport(RevisionRef):
    """What a checkout wrote and removed.

    `set_aside` lists files that were in the way, and that may be the last good copy because the
    store is damaged. They were renamed to end in `.shardstore-kept`.
    """

    changed: bool
    files: int
    bytes: int
    written_files: int
    written_bytes: int
    removed: list[str]
    set_aside: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class LogEntry(RevisionRef):
    """A revision in a model's history. `replaces` is the one it was made from by dropping files.

    `time` orders the history, and `committed` is what the committing machine's clock showed.
    """

    time: datetime
    author: str
    message: str
    tags: list[str]
    meta: dict[str, str]
    bytes: int
    replaces: str | None
    changed_tensors: int | None
    committed: datetime | None = None
    forgotten: bool = False


@dataclass(frozen=True)
class ModelSummary:
    """A model. `time` and `bytes` are those of its latest revision."""

    model: str
    revisions: int
    latest: str
    time: datetime
    bytes: int
    tags: list[str]


@dataclass(frozen=True)
class TagReport:
    """What a tag pins now, and what it pinned before."""

    model: str
    tag: str
    revision: str | None
    previous: str | None


@dataclass(frozen=True)
class TagMove:
    """One move of a tag. If `refused` is true, the tag was elsewhere than expected and stayed.

    `undoes` is the number of the move that it rolled back, and `copied` is when a push or pull
    brought it. Earlier versions recorded neither who moved a tag nor when.
    """

    number: int | None
    from_: str | None
    to: str | None
    time: datetime | None
    author: str | None
    host: str | None
    undoes: int | None
    copied: datetime | None
    refused: bool


@dataclass(frozen=True)
class Damaged:
    """A part of a revision that is damaged, and cannot be read."""

    model: str
    revision: str
    path: str | None
    tensor: str | None


@dataclass(frozen=True)
class NotStored:
    """A file of a folder that the revision does not hold."""

    path: str
    reason: Literal["absent", "different", "damaged"]


@dataclass(frozen=True)
class VerifyReport:
    """What `Store.verify` found. The report itself is true only if `ok` is."""

    ok: bool
    revisions: int
    checked_bytes: int
    damaged: list[Damaged]
    damaged_objects: list[str]
    not_stored: list[NotStored]
    left_out: list[str]

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class UpdateReport(RevisionRef):
    """The revision that a follower's tensors now hold, and the one before, if that is known.

    `changed` names the tensors whose bytes have changed since the last report.
    """

    previous: str | None
    changed: list[str]
    fetched_bytes: int


@dataclass(frozen=True)
class CheckedSet:
    """A weight set that a check found."""

    name: str
    files: list[str]
    shard_index: str | None
    training_state: bool
    tensors: int
    bytes: int


@dataclass(frozen=True)
class Unread:
    """A file that may hold weights which were not read as tensors, or that is missing."""

    path: str
    reason: str
    missing: bool
    alternative: bool


@dataclass(frozen=True)
class CheckReport:
    """What the check of a folder found. The report itself is true only if `ok` is."""

    ok: bool
    shards: int
    tensors: int
    weight_sets: list[CheckedSet]
    findings: list[Finding]
    contents_read: bool
    unread: list[Unread]

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class ExportedSet:
    """A weight set that an export wrote. `from_` is its name in the revision."""

    name: str
    from_: str
    files: list[str]
    shard_index: str | None
    tensors: int
    bytes: int
    weights_id: str


@dataclass(frozen=True)
class ExportReport(RevisionRef):
    """What an export wrote, and which files of the revision it left out."""

    files: int
    bytes: int
    weight_sets: list[ExportedSet]
    left_out: list[str]


@dataclass(frozen=True)
class TagConflict:
    """A tag on which two stores disagree, and what it pins in each."""

    tag: str
    source: str
    destination: str


@dataclass(frozen=True)
class CopyReport:
    """What a push or pull copied. `present` counts the revisions that were there already.

    `tags` were created in the destination, and `moved_tags` were moved there. `tags_ahead` were
    left alone, because the destination has later moves of them.
    """

    model: str
    revisions: int
    copied: list[str]
    present: int
    transferred_bytes: int
    tags: list[str]
    tag_conflicts: list[TagConflict]
    moved_tags: list[str]
    tags_ahead: list[str]


@dataclass(frozen=True)
class Forgotten(RevisionRef):
    """A forgotten revision. If only the files in `dropped` went, `replaced_by` has the rest."""

    time: datetime
    replaced_by: str | None
    dropped: list[str]


@dataclass(frozen=True)
class ForgetReport:
    """What was forgotten, oldest first, and how many revisions stay as they were."""

    forgotten: list[Forgotten]
    kept: int
    dry_run: bool


@dataclass(frozen=True)
class GcReport:
    """What `gc` did, or would do. `stored_bytes` is the size of the packs that are left.

    `damaged` lists the damaged revisions and tags that it met. What they might need was left alone.
    """

    dry_run: bool
    removed_revisions: int
    removed_packs: int
    recoded_chunks: int
    derived_chunks: int
    written_bytes: int
    freed_bytes: int
    stored_bytes: int
    stopped_early: bool
    damaged: list[str]


def parse(kind: type[T], text: str) -> T:
    return build(kind, json.loads(text))


def build(kind: type[T], value: object) -> T:
    built: T = _convert(kind, value)
    return built


_hints = cache(get_type_hints)


def _is_needed(member: Field[Any], report: dict[str, object]) -> bool:
    """A field that the report leaves out keeps its default, and is `None` if it has none."""
    return member.name in report or member.default is member.default_factory is MISSING


def _convert(kind: Any, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(kind, UnionType):
        return _convert(get_args(kind)[0], value)
    if get_origin(kind) is list:
        return [_convert(get_args(kind)[0], item) for item in value]
    if kind is datetime:
        return datetime.fromisoformat(value)
    if isinstance(kind, type) and is_dataclass(kind):
        # A trailing underscore keeps a field's name off a keyword.
        keys = {it.name: it.name.rstrip("_") for it in fields(kind) if _is_needed(it, value)}
        hints = _hints(kind)
        return kind(**{name: _convert(hints[name], value.get(key)) for name, key in keys.items()})
    return value
