"""What a revision offers to `dcp.load`: its metadata, and the stored tensor behind each key."""

import io
import posixpath
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    StorageMeta,
    TensorProperties,
    TensorStorageMetadata,
)

from .. import _native
from .._arrays import DTYPES, dtype_of
from .._errors import NotFoundError, invalid
from .._snapshot import Snapshot
from ._metadata import METADATA, parse_metadata


class Source:
    """A save in `folder` of a revision or, if it has none, its weights under their own names."""

    def __init__(self, snapshot: Snapshot[Any], folder: str | None) -> None:
        self.snapshot = snapshot
        found = _find_folder(snapshot, folder)
        self._folder = found or ""
        self.tensors: dict[str, _native.Tensor]
        """By key. Any other tensor, such as a subclass, must be loaded with `read_archive`."""
        if found is None:
            self.tensors = {key: it for key, it in snapshot._tensors.items() if it.dtype in DTYPES}
            self.metadata = Metadata({key: _whole(it) for key, it in self.tensors.items()})
        else:
            path = posixpath.join(found, METADATA)
            subject = f"{path!r} of {snapshot.revision}"
            self.metadata = parse_metadata(snapshot.read_file(path), subject)
            self.tensors = dict(self._match_tensors())
        self.metadata.storage_meta = self.metadata.storage_meta or StorageMeta()
        self.metadata.storage_meta.checkpoint_id = str(snapshot.revision)

    def outline(self) -> dict[str, object]:
        """All that a plan depends on, apart from how the tensors were split."""
        return {
            key: (it.size, it.properties.dtype) if isinstance(it, TensorStorageMetadata) else None
            for key, it in self.metadata.state_dict_metadata.items()
        }

    def read_archive(self, index: MetadataIndex) -> io.BytesIO:
        """What `torch.save` wrote for one value or piece."""
        place = self.metadata.storage_data.get(index)
        if place is None:
            raise invalid(f"{self.snapshot.revision} has no piece {index}")
        if place.transform_descriptors:
            raise invalid(
                f"{self.snapshot.revision} was saved through {place.transform_descriptors}; "
                "check it out and use torch's reader"
            )
        path = posixpath.join(self._folder, place.relative_path)
        end = place.offset + place.length
        return io.BytesIO(self.snapshot._handle.read_file(path, place.offset, end))

    def _match_tensors(self) -> Iterator[tuple[str, _native.Tensor]]:
        """Matches keys to tensors by file offset, since stored names lack wrappers' prefixes."""
        tensors = sorted((it for it in self.snapshot._all if it.size), key=_start_of)
        starts = [_start_of(it) for it in tensors]
        for key, entry in self.metadata.state_dict_metadata.items():
            if not isinstance(entry, TensorStorageMetadata):
                continue
            place = self.metadata.storage_data.get(MetadataIndex(key, [0] * len(entry.size)))
            if place is None:
                continue
            path = posixpath.join(self._folder, place.relative_path)
            first, end = (bisect_left(starts, (path, place.offset + n)) for n in (0, place.length))
            form = dtype_of(entry.properties.dtype), list(entry.size)
            if end == first + 1 and (tensors[first].dtype, tensors[first].shape) == form:
                yield key, tensors[first]


def _start_of(tensor: _native.Tensor) -> tuple[str, int]:
    return tensor.file, tensor.offset


def _find_folder(snapshot: Snapshot[Any], folder: str | None) -> str | None:
    paths = (posixpath.split(path) for path in snapshot.files())
    saves = [parent for parent, name in paths if name == METADATA]
    if folder is not None:
        if folder.rstrip("/") not in saves:
            message = f"{snapshot.revision} has no {METADATA} in {folder!r}"
            raise NotFoundError(message, "unknown_file", saves)
        return folder.rstrip("/")
    if len(saves) > 1 and "" not in saves:
        raise invalid(f"{snapshot.revision} holds several saves, so pass folder=", saves)
    return min(saves, default=None)


def _whole(tensor: _native.Tensor) -> TensorStorageMetadata:
    size = torch.Size(tensor.shape)
    chunk = ChunkStorageMetadata(torch.Size([0] * len(size)), size)
    properties = TensorProperties(getattr(torch, DTYPES[tensor.dtype]))
    return TensorStorageMetadata(properties, size, [chunk])
