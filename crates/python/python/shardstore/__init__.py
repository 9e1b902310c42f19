"""Keeps every revision of a model in few bytes, and gives back the exact files.

    store = shardstore.Store("store")
    store.commit("run/checkpoint-500", "my-model", tags=["v1"])
    with store.open("my-model@v1", framework="pt") as model:
        norm = model.get_tensor("model.norm.weight")

`shardstore.dcp` saves and loads from the ranks of `torch.distributed`.
The callback for the transformers Trainer is `shardstore.transformers.ShardstoreCallback`.
"""

import os as _os

from . import _native
from ._diff import Diff, FileChange, KeyChange, TensorChange, TensorForm
from ._errors import (
    BrokenModelError,
    ConflictError,
    DamagedError,
    InvalidArgumentError,
    NotFoundError,
    PartlyUpdatedError,
    ShardstoreError,
    StorageError,
)
from ._follower import Follower
from ._publisher import Publisher
from ._reports import (
    CheckedSet,
    CheckoutReport,
    CheckReport,
    CommitReport,
    CopyReport,
    Damaged,
    ExportedSet,
    ExportReport,
    Finding,
    ForgetReport,
    Forgotten,
    GcReport,
    LogEntry,
    ModelSummary,
    NotStored,
    RevisionRef,
    TagConflict,
    TagMove,
    TagReport,
    Unread,
    UpdateReport,
    VerifyReport,
)
from ._snapshot import Snapshot, TensorSlice
from ._store import Store, check

__all__ = [
    "BrokenModelError",
    "CheckReport",
    "CheckedSet",
    "CheckoutReport",
    "CommitReport",
    "ConflictError",
    "CopyReport",
    "Damaged",
    "DamagedError",
    "Diff",
    "ExportReport",
    "ExportedSet",
    "FileChange",
    "Finding",
    "Follower",
    "ForgetReport",
    "Forgotten",
    "GcReport",
    "InvalidArgumentError",
    "KeyChange",
    "LogEntry",
    "ModelSummary",
    "NotFoundError",
    "NotStored",
    "PartlyUpdatedError",
    "Publisher",
    "RevisionRef",
    "ShardstoreError",
    "Snapshot",
    "StorageError",
    "Store",
    "TagConflict",
    "TagMove",
    "TagReport",
    "TensorChange",
    "TensorForm",
    "TensorSlice",
    "Unread",
    "UpdateReport",
    "VerifyReport",
    "check",
]
__version__ = _native.VERSION

_os.register_at_fork(before=_native.before_fork, after_in_child=_native.after_fork_in_child)
