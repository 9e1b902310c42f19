"""Each rank codes its own pieces into the store, and the coordinator publishes them last."""

import dataclasses
import os
import pickle
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator, Mapping
from contextlib import closing
from math import prod
from typing import Any, NamedTuple

from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.filesystem import CURRENT_DCP_VERSION, _StorageInfo
from torch.distributed.checkpoint.metadata import Metadata, StorageMeta
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from .. import _native
from .._arguments import Files, Revision, StrPath, Texts, commit_options, read_files
from .._errors import invalid
from .._reports import CommitReport, parse
from .._store import Store, _store_of_rank
from ._file import RankFile
from ._metadata import METADATA

# A rank holds the copies of one file's tensors at a time.
_FILE_BYTES = 256 << 20
_WATCH_SECONDS = 0.1


class _Share(NamedTuple):
    """What the coordinator tells a rank. torch's plan caching may repeat it in later saves."""

    rank: int
    total_bytes: int


class _Written(NamedTuple):
    """Where an item lies. One item of each rank also carries that rank's receipt."""

    place: _StorageInfo
    receipt: bytes | None = None


class StorageWriter(storage.StorageWriter):
    """Makes each `dcp.save` or `dcp.async_save` a revision of `model`, whole or not at all.

    Every rank must name the same store. The options are those of `Store.commit`, and only the
    coordinator's are recorded. `files` are stored beside the state, such as the `config.json` that
    `export` needs.

    The `Metadata` that a save gives each rank names the revision in `storage_meta.checkpoint_id`.
    """

    def __init__(
        self,
        store: Store | StrPath | None,
        model: str,
        *,
        tags: Texts = (),
        meta: Mapping[str, object] | None = None,
        message: str = "",
        base: Revision | None = None,
        files: Files | None = None,
    ) -> None:
        self.store = _store_of_rank(store)
        self.model = model
        self.report: CommitReport | None = None
        """The report of the last save. It is set only in the process that coordinated it."""
        self._options = commit_options(message, tags, meta, base)
        self._files = dict(files or {})
        for path in self._files:
            if path.endswith((METADATA, ".distcp")):
                raise invalid(f"the name {path!r} is kept for the save's own files")
        self._save: _Save | None = None

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id:
            raise invalid("leave out checkpoint_id=, and name the save with tags= or meta=")

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return False

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise invalid("ranks must agree on one revision, so leave out use_collectives=False")

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        total = sum(_bytes_of(item) for plan in plans for item in plan.items)
        self.report = None
        files = read_files(self._files)
        self._save = _Save(self.store._handle.draft(self.model, self._options, total), files)
        return [
            dataclasses.replace(plan, storage_data=_Share(rank, total))
            for rank, plan in enumerate(plans)
        ]

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        done: Future[list[WriteResult]] = Future()
        done.set_result(self._write(plan, planner) if plan.items else [])
        return done

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        save, self._save = self._save, None
        if save is None:
            raise invalid("a save must be finished by the writer that planned it")
        with closing(save):
            written = [(it.index, it.storage_data) for of_rank in results for it in of_rank]
            metadata.storage_data = {index: it.place for index, it in written}
            # Drop torch's random save id, so that the same state gives the same files.
            metadata.version, metadata.storage_meta = CURRENT_DCP_VERSION, StorageMeta()
            files = [*save.files, (METADATA, pickle.dumps(metadata, protocol=4))]
            receipts = [it.receipt for _, it in written if it.receipt]
            self.report = parse(CommitReport, save.draft.finish(receipts, files))
        metadata.storage_meta.checkpoint_id = str(self.report)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_save": None}

    def _write(self, plan: SavePlan, planner: SavePlanner) -> list[WriteResult]:
        rank, total = plan.storage_data
        results = []
        with closing(self.store._handle.draft_part(self.model, self._options, total)) as part:
            for number, items in enumerate(_cut_into_files(plan.items)):
                file = RankFile(f"__{rank}_{number}.distcp")
                for item in items:
                    start = file.size
                    file.add(item, planner.resolve_data(item))
                    place = _StorageInfo(file.name, start, file.size - start)
                    results.append(WriteResult(item.index, place.length, _Written(place)))
                part.add_file(file.name, file.parts)
            last = _Written(place, part.finish())
        return [*results[:-1], dataclasses.replace(results[-1], storage_data=last)]


class _Save:
    """The coordinator's draft, whose lock keeps `gc` from deleting until the save has ended."""

    def __init__(self, draft: _native.Draft, files: list[tuple[str, bytes]]) -> None:
        self.draft, self.files = draft, files
        closed = threading.Event()
        self.close = weakref.finalize(self, _close, draft, closed)
        # torch does not tell a writer when a rank fails or dies, but its `_save_state_dict`
        # returns. So watch the stack for that, and then release the lock.
        stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        call = next((it for it in stack if it.f_code.co_name == "_save_state_dict"), None)
        thread, close = threading.get_ident(), self.close

        def watch() -> None:
            while not closed.wait(_WATCH_SECONDS):
                frame = sys._current_frames().get(thread)
                while frame is not None and frame is not call:
                    frame = frame.f_back
                if frame is None:
                    close()

        if call is not None:
            threading.Thread(target=watch, name="shardstore-save").start()


def _close(draft: _native.Draft, closed: threading.Event) -> None:
    closed.set()
    draft.close()


def _cut_into_files(items: list[WriteItem]) -> Iterator[list[WriteItem]]:
    file: list[WriteItem] = []
    size = 0
    for item in items:
        if file and size + _bytes_of(item) > _FILE_BYTES:
            yield file
            file, size = [], 0
        file.append(item)
        size += _bytes_of(item)
    yield file


def _bytes_of(item: WriteItem) -> int:
    tensor = item.tensor_data
    return prod(tensor.chunk.sizes) * tensor.properties.dtype.itemsize if tensor else 0
