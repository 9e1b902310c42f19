"""Finds the memory of tensors that are to be updated in place."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from types import EllipsisType
from typing import Any

from ._arrays import Bytes, Layout, as_numpy, as_torch, describe
from ._errors import invalid

Slices = Mapping[str, slice | tuple[slice | EllipsisType, ...]]
Ranges = list[tuple[int, int]]
_OPEN_END = 2**64 - 1


@dataclass
class LiveTensor:
    """The native module reads the first five fields."""

    name: str
    aliases: list[str]
    dtype: str
    shape: list[int]
    ranges: Ranges
    tensor: Any
    memory: Bytes
    """The tensor's own memory if it is contiguous and on the CPU, and otherwise a copy."""

    @property
    def is_in_place(self) -> bool:
        return not self.memory.size or self.memory.ctypes.data == _place(self.tensor)[1]

    def write_back(self) -> None:
        if self.is_in_place:
            return
        layout = Layout.of(self.dtype, self.shape, self.memory.size)
        if not _is_torch(self.tensor):
            self.tensor[...] = as_numpy(self.memory.data, layout)
            return
        import torch

        with torch.inference_mode():
            self.tensor.copy_(as_torch(self.memory.data, layout))


def live_tensors(tensors: Mapping[str, Any], slices: Slices) -> list[LiveTensor]:
    """One entry for each place in memory, so tied tensors become one with several names."""
    if not isinstance(tensors, Mapping):
        kind = type(tensors).__name__
        raise invalid(f"give a mapping of names to tensors, such as a state_dict(), not a {kind}")
    if unknown := [name for name in slices if name not in tensors]:
        raise invalid(f"slices= names {unknown[0]!r}, which is not among the tensors")
    by_place: dict[object, LiveTensor] = {}
    for name, given in tensors.items():
        live = _live_tensor(name, given, slices)
        place = (_place(live.tensor), live.dtype, *live.shape) if live.memory.size else name
        first = by_place.setdefault(place, live)
        if first is not live:
            if first.ranges != live.ranges:
                raise invalid(f"{first.name!r} and {name!r} are tied, so they need the same slice")
            first.aliases.append(name)
    _refuse_overlaps(list(by_place.values()))
    return list(by_place.values())


def _live_tensor(name: str, tensor: Any, slices: Slices) -> LiveTensor:
    ranges: Ranges = []
    if hasattr(tensor, "to_local"):
        tensor, ranges = _local_shard(name, tensor)
    _, dtype, shape, memory = describe(name, tensor)
    if not _is_torch(tensor) and not (tensor.flags.writeable and hasattr(tensor, "__setitem__")):
        raise invalid(f"{name!r} is read-only; follow a copy of it")
    if name in slices:
        ranges = _ranges(name, slices[name], len(shape))
    return LiveTensor(name, [], dtype, shape, ranges, tensor, memory)


def _local_shard(name: str, tensor: Any) -> tuple[Any, Ranges]:
    """This rank's part of a DTensor, placed as torch's checkpoints place it."""
    if any(placement.is_partial() for placement in tensor.placements):
        raise invalid(f"{name!r} is a DTensor with a pending reduction; redistribute it")
    (box,) = tensor.__create_chunk_list__()
    ranges = [
        (start, _OPEN_END if size and start + size == extent else start + size)
        for start, size, extent in zip(box.offsets, box.sizes, tensor.shape, strict=True)
    ]
    return tensor.detach().to_local(), ranges


def _ranges(name: str, index: object, dimensions: int) -> Ranges:
    parts = list(index) if isinstance(index, tuple) else [index]
    if parts.count(...) == 1:
        at = parts.index(...)
        parts[at : at + 1] = [slice(None)] * (dimensions - len(parts) + 1)
    slices = [part for part in parts if isinstance(part, slice) and part.step in (None, 1)]
    if len(slices) == len(parts):
        bounds = [(it.start or 0, _OPEN_END if it.stop is None else it.stop) for it in slices]
        ranges = [(operator.index(start), operator.index(stop)) for start, stop in bounds]
        if all(0 <= start <= stop <= _OPEN_END for start, stop in ranges):
            return ranges
    raise invalid(
        f"the slice of {name!r} must be ranges without steps or negative bounds, "
        f"as in numpy.s_[:, 512:1024], not {index!r}"
    )


def _refuse_overlaps(tensors: list[LiveTensor]) -> None:
    spans = sorted(
        (it.memory.ctypes.data, it.memory.size, it.name) for it in tensors if it.memory.size
    )
    for (start, size, name), (next_start, _, other) in itertools.pairwise(spans):
        if next_start < start + size:
            raise invalid(f"{name!r} and {other!r} overlap in memory; follow only one of them")


def _is_torch(tensor: Any) -> bool:
    return hasattr(tensor, "data_ptr")


def _place(tensor: Any) -> tuple[str, int, tuple[int, ...]]:
    """The device, the address and the strides."""
    if _is_torch(tensor):
        return str(tensor.device), tensor.data_ptr(), tensor.stride()
    return "cpu", tensor.ctypes.data, tensor.strides
