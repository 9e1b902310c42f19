"""A `.distcp` file in memory: the bytes that `torch.save` adds, and references to tensors."""

import io
from typing import IO, cast

import numpy
import torch
from torch.distributed.checkpoint.planner import WriteItem

from .._arrays import Bytes, bytes_of_torch, dtype_of

Piece = tuple[str, str, list[int], list[int], list[int]]


class RankFile:
    """One rank's file. Contiguous CPU tensors are referenced, and others are copied."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.size = 0
        self.parts: list[tuple[Bytes | bytearray, Piece | None]] = []
        self._awaited: tuple[Bytes, Piece] | None = None

    def add(self, item: WriteItem, data: torch.Tensor | io.BytesIO) -> None:
        if isinstance(data, io.BytesIO):
            self.write(data.getbuffer())
            return
        tensor, dtype, place = data.detach(), dtype_of(data.dtype), item.tensor_data
        is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
        if is_plain and dtype and place and tensor.numel():
            memory = bytes_of_torch(tensor)
            box = list(place.chunk.offsets), list(place.chunk.sizes)
            self._awaited = memory, (item.index.fqn, dtype, list(place.size), *box)
            # `torch.save` writes a view's whole storage, so give it a tensor whose storage is just
            # these bytes.
            tensor = torch.frombuffer(memory, dtype=tensor.dtype).view(tensor.shape)
        else:
            tensor = tensor.cpu().clone()
        torch.save(tensor, cast(IO[bytes], self))
        self._awaited = None

    def write(self, data: memoryview) -> int:
        """Called by `torch.save`, whose `data` is valid only during the call."""
        self.size += len(data)
        if self._awaited and _is_same_memory(data, self._awaited[0]):
            self.parts.append(self._awaited)
        elif self.parts and isinstance(frame := self.parts[-1][0], bytearray):
            frame += data
        else:
            self.parts.append((bytearray(data), None))
        return len(data)

    def flush(self) -> None:
        """Called by `torch.save`."""


def _is_same_memory(data: memoryview, memory: Bytes) -> bool:
    return (
        len(data) == len(memory)
        and numpy.frombuffer(data, numpy.uint8).ctypes.data == memory.ctypes.data
    )
