"""Commits one step after another from memory."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, Unpack

from . import _native
from ._arguments import CommitOptions, Files, commit_options, read_files
from ._arrays import describe
from ._reports import CommitReport, parse

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray


class Publisher:
    """Commits the steps of one model without reading the store back. See `Store.publisher`.

    It keeps a copy of the last step in host memory, and deltas that lead back to earlier steps.
    Those take up to half a copy if few weights change in a step, and up to two copies if most do.
    """

    def __init__(self, store: Callable[[], _native.Store], model: str, tag: str | None) -> None:
        self._store, self._model, self._tag = store, model, tag
        self._opened: _native.Publisher | None = store().publisher(model, tag)
        self._lock = threading.Lock()
        self.memory_bytes = 0
        """The memory that it keeps between steps."""

    def publish(
        self,
        tensors: Mapping[str, torch.Tensor | NDArray[Any]],
        *,
        files: Files | None = None,
        **options: Unpack[CommitOptions],
    ) -> CommitReport:
        """Commits as `Store.commit_tensors` does, and then moves the tag to the revision."""
        parsed, others = commit_options(**options), read_files(files or {})
        described = [describe(name, tensor) for name, tensor in tensors.items()]
        with self._lock:
            if self._opened is None or self._opened.is_inherited():
                self._opened = self._store().publisher(self._model, self._tag)
            report, self.memory_bytes = self._opened.publish((described, others), parsed)
        return parse(CommitReport, report)

    def close(self) -> None:
        """Frees its memory. A later step reads its bases from the store."""
        with self._lock:
            self._opened, self.memory_bytes = None, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<shardstore.Publisher of {self._model}{f'@{self._tag}' if self._tag else ''}>"
