"""Reads `.metadata`, which is a pickle, without running code that it names."""

import io
import pickle
from collections import OrderedDict
from pathlib import PurePosixPath
from typing import Any

import torch
from torch.distributed.checkpoint import filesystem, metadata

from .._errors import invalid

METADATA = ".metadata"

_ALLOWED: dict[tuple[str, str], Any] = {
    (it.__module__, it.__name__): it
    for it in (
        OrderedDict,
        filesystem._StorageInfo,
        metadata._MEM_FORMAT_ENCODING,
        metadata.BytesStorageMetadata,
        metadata.ChunkStorageMetadata,
        metadata.Metadata,
        metadata.MetadataIndex,
        metadata.StorageMeta,
        metadata.TensorProperties,
        metadata.TensorStorageMetadata,
        torch.serialization._get_layout,
        torch.Size,
    )
}
_ALLOWED |= {("torch", name): it for name, it in vars(torch).items() if type(it) is torch.dtype}
# torch's own writer records its folder.
_ALLOWED |= {(module, "PosixPath"): PurePosixPath for module in ("pathlib", "pathlib._local")}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it names {f'{module}.{name}'!r}, which could run code")
        return _ALLOWED[module, name]


def parse_metadata(data: bytes, subject: str) -> metadata.Metadata:
    try:
        parsed = _Unpickler(io.BytesIO(data)).load()
        if not isinstance(parsed, metadata.Metadata) or not isinstance(parsed.storage_data, dict):
            raise pickle.UnpicklingError("it is not the metadata of a save")
    # A bad pickle can raise nearly anything.
    except Exception as cause:
        raise invalid(
            f"cannot load {subject}: {cause}; if you trust it, check it out and use torch's reader"
        ) from cause
    return parsed
