"""Each rank decodes the elements that it needs, straight into its own tensors if possible."""

import dataclasses
import os
from math import prod
from typing import Any

import torch
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem
from torch.futures import Future

from .. import _native
from .._arguments import Revision, StrPath
from .._arrays import DTYPES, Bytes, bytes_of_torch
from .._errors import ConflictError, invalid
from .._reports import RevisionRef
from .._store import Store, _store_of_rank
from ._source import Source

# How much is decoded in one call. This limits the memory for copies on their way to a GPU, and how
# long Ctrl-C takes.
_BATCH_BYTES = 256 << 20


class StorageReader(storage.StorageReader):
    """Gives `dcp.load` a revision, at any world size.

    The revision is looked up once, when the reader is made. If it changes while the ranks do that,
    they all load the one that the coordinator found. If a revision holds several saves, `folder`
    picks one. A revision that DCP did not save, such as one of safetensors files, offers its
    weights under their own names.
    """

    def __init__(
        self, store: Store | StrPath | None, revision: Revision, *, folder: str | None = None
    ) -> None:
        self.store = _store_of_rank(store)
        self._folder = folder
        self._source = self._open(revision)

    @property
    def revision(self) -> RevisionRef:
        """What is loaded. After a load, it is the same on every rank."""
        return self._source.snapshot.revision

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id:
            raise invalid("leave out checkpoint_id=, since the reader names its revision")

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return False

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        return self._source.metadata

    def set_up_storage_reader(
        self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        pass

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return plan

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        return [dataclasses.replace(plan, storage_data=self.revision) for plan in plans]

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        self._follow(plan.storage_data)
        source = self._source
        batch = _Batch(source.snapshot._handle, planner)
        for item in plan.items:
            if item.type == LoadItemType.BYTE_IO:
                planner.load_bytes(item, source.read_archive(item.storage_index))
            elif tensor := source.tensors.get(item.storage_index.fqn):
                batch.add(item, tensor)
            elif 0 not in item.lengths:
                archive = source.read_archive(item.storage_index)
                piece = torch.load(archive, map_location="cpu", weights_only=True)
                for axis, start in enumerate(item.storage_offsets):
                    piece = piece.narrow(axis, start, item.lengths[axis])
                _deliver(planner, item, piece)
        batch.read()
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def _open(self, revision: Revision) -> Source:
        return Source(self.store.open(revision, "pt"), self._folder)

    def _follow(self, revision: RevisionRef | None) -> None:
        if revision is None:
            raise invalid("the planner's finish_plan must keep the plan's storage_data")
        if revision != self.revision:
            source = self._open(revision)
            if source.outline() != self._source.outline():
                raise ConflictError(
                    f"this rank planned to load {self.revision}, and the coordinator {revision}, "
                    "which has other tensors; load again with a new reader",
                    "tag_moved",
                )
            self._source = source


class _Batch:
    """Boxes of tensors that are decoded together, on all cores."""

    def __init__(self, snapshot: _native.Snapshot, planner: LoadPlanner) -> None:
        self._snapshot, self._planner = snapshot, planner
        # A planner that acts on what was loaded may expect one item at a time.
        commit = type(planner).commit_tensor
        self._may_fill_in_place = commit is DefaultLoadPlanner.commit_tensor
        self._boxes: list[tuple[_native.Tensor, list[int], list[int]]] = []
        self._memory: list[Bytes] = []
        self._copies: list[tuple[ReadItem, torch.Tensor]] = []
        self._size = 0

    def add(self, item: ReadItem, tensor: _native.Tensor) -> None:
        dtype = getattr(torch, DTYPES[tensor.dtype])
        size = prod(item.lengths) * dtype.itemsize
        if self._size + size > _BATCH_BYTES:
            self.read()
        target = self._planner.resolve_tensor(item).detach() if self._may_fill_in_place else None
        if target is not None and _is_plain(target, dtype, item.lengths):
            torch.autograd.graph.increment_version(target)
        else:
            target = torch.empty(item.lengths, dtype=dtype, device="cpu")
            self._copies.append((item, target))
        of_piece = item.storage_index.offset or [0] * len(item.lengths)
        corner = [a + b for a, b in zip(of_piece, item.storage_offsets, strict=True)]
        self._boxes.append((tensor, corner, list(item.lengths)))
        self._memory.append(bytes_of_torch(target))
        self._size += size

    def read(self) -> None:
        self._snapshot.read_boxes(self._boxes, self._memory)
        for item, copy in self._copies:
            _deliver(self._planner, item, copy)
        self._boxes, self._memory, self._copies, self._size = [], [], [], 0


def _is_plain(target: torch.Tensor, dtype: torch.dtype, shape: torch.Size) -> bool:
    """Whether its memory is to hold exactly the stored bytes."""
    return (
        type(target) is torch.Tensor
        and (target.device.type, target.layout) == ("cpu", torch.strided)
        and (target.dtype, target.shape) == (dtype, shape)
        and target.is_contiguous()
        and not (target.is_conj() or target.is_neg())
    )


def _deliver(planner: LoadPlanner, item: ReadItem, loaded: torch.Tensor) -> None:
    target = planner.resolve_tensor(item).detach()
    if target.shape != loaded.shape:
        shapes = f"{list(loaded.shape)} into {list(target.shape)}"
        raise invalid(f"cannot load a piece of {item.storage_index.fqn!r} of shape {shapes}")
    target.copy_(loaded)
    planner.commit_tensor(item, target)
