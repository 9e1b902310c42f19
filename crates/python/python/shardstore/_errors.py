"""The exceptions, and the library's error codes that each one stands for."""

import json
from collections.abc import Sequence

from ._reports import Finding, build


class ShardstoreError(Exception):
    """Any failure. `code` names its kind, as the command's `--json` does."""

    def __init__(self, message: str, code: str = "", suggestions: Sequence[str] = ()) -> None:
        if suggestions:
            message += f"; did you mean {' or '.join(suggestions)}?"
        super().__init__(message)
        self.code = code
        self.suggestions = list(suggestions)


class NotFoundError(ShardstoreError, LookupError):
    """There is no such store, model, revision, file, weight set or tensor."""


class InvalidArgumentError(ShardstoreError, ValueError):
    """A name, pattern, path or option cannot be used."""


class ConflictError(ShardstoreError):
    """A tag or a file is in the way, or something changed during the call."""


class BrokenModelError(ShardstoreError):
    """The folder is not a whole model, so nothing was committed. `findings` lists the causes."""

    findings: Sequence[Finding] = ()


class DamagedError(ShardstoreError):
    """The store is damaged, and these bytes cannot be read."""


class PartlyUpdatedError(ShardstoreError):
    """An update failed and left the tensors with a mix of revisions. Update again to fix that."""


class StorageError(ShardstoreError, OSError):
    """A source, the disk or the bucket cannot be read or written."""


_CODES = {
    NotFoundError: (
        "no_store unknown_model unknown_revision unknown_file unknown_tensor forgotten "
        "being_collected"
    ),
    InvalidArgumentError: (
        "invalid_argument ambiguous_revision not_a_store nested_store nothing_to_commit"
    ),
    ConflictError: "tag_exists tag_moved tagged in_the_way source_changed lock_lost",
    BrokenModelError: "broken_model",
    DamagedError: "damaged",
    PartlyUpdatedError: "partly_updated",
    StorageError: "io bad_source no_space permission_denied no_bucket access_denied bucket index"
    " no_conditional_writes",
}
_KINDS = {code: kind for kind, codes in _CODES.items() for code in codes.split()}
_NEXT_STEPS = {
    "no_store": "the first commit creates it",
    "not_a_store": "name an existing store, an empty folder or a new path",
    "newer_format": "upgrade shardstore",
    "unknown_model": "Store.models() lists the models",
    "unknown_revision": "Store.log(model) lists its revisions and tags",
    "unknown_file": "files() lists them",
    "tag_exists": "choose another name, or move it with Store.tag(..., force=True)",
    "broken_model": "fix the folder, or store it as it is with allow_broken=True",
    "source_changed": "wait until the program that writes there has finished, then try again",
    "nested_store": "keep the store somewhere else, or leave it out with exclude=",
    "in_the_way": "the store has no copy of them; move them, or discard them with force=True",
    "no_space": "free some space and try again; what was stored before is safe",
    "partly_updated": "do not use them until an update() has succeeded",
    "damaged": "Store.verify() lists what is affected; commit a good copy to restore it",
}


def invalid(message: str, suggestions: Sequence[str] = ()) -> InvalidArgumentError:
    return InvalidArgumentError(message, "invalid_argument", suggestions)


def from_json(text: str) -> ShardstoreError:
    """Called by the native module."""
    report = json.loads(text)
    code, message, suggestions = report["code"], report["message"], report["suggestions"]
    if code in _NEXT_STEPS and not suggestions:
        message += f"; {_NEXT_STEPS[code]}"
    error = _KINDS.get(code, ShardstoreError)(message, code, suggestions)
    if isinstance(error, BrokenModelError):
        error.findings = build(list[Finding], report["findings"])
    return error


def forked_during_call() -> ShardstoreError:
    """Called by the native module."""
    return ShardstoreError(
        "this process was forked while another thread was using a store, so it cannot use one; "
        'start it with "spawn", as in DataLoader(..., multiprocessing_context="spawn")',
        "forked",
    )
