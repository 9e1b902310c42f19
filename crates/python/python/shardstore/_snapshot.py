"""Reads tensors and files of one revision straight from the store."""

import difflib
import operator
import posixpath
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from types import EllipsisType
from typing import Any, Generic, Self, SupportsIndex, TypeVar

from . import _native
from ._arrays import Layout, as_numpy, as_torch
from ._errors import NotFoundError, invalid
from ._reports import RevisionRef

T = TypeVar("T")
Index = SupportsIndex | slice | EllipsisType | None
_FRAMEWORKS = {"np": as_numpy, "numpy": as_numpy, "pt": as_torch, "torch": as_torch}
# Beside another weight set, files of these formats are an export of it, or just data.
_SIDE_FORMATS = (".onnx", ".npy", ".npz")


class Snapshot(Generic[T]):
    """An open revision, used like the result of `safetensors.safe_open`. See `Store.open`.

    Every byte is checked against its hash, and a read decodes only the chunks that it covers and
    their bases. It may be shared between threads, inherited by a forked process, and pickled.
    """

    def __init__(
        self,
        opener: Callable[[str], _native.Snapshot],
        revision: str,
        framework: str,
        device: str,
        weight_set: str | None,
    ) -> None:
        if framework not in _FRAMEWORKS:
            raise invalid(f'framework must be "np" or "pt", not {framework!r}')
        if device != "cpu" and _FRAMEWORKS[framework] is as_numpy:
            raise invalid(f'numpy has no device {device!r}; pass framework="pt"')
        self._opener, self._convert, self._device = opener, _FRAMEWORKS[framework], device
        self._opened: _native.Snapshot | None = opener(revision)
        self._is_closed = False
        self.revision = RevisionRef(*self._opened.revision())
        """The revision that is open, even if its tag has moved since."""
        self._sets = {it.weight_set: it.training_state for it in self._all}
        self._files_of = dict(self._opened.weight_sets())
        self._set = weight_set
        if weight_set is not None and weight_set not in self._sets and not self._tensors:
            message = f"{self.revision.model} has no weight set `{weight_set}`"
            raise NotFoundError(message, "unknown_weight_set", list(self._sets))

    def keys(self) -> list[str]:
        """The names of the weight set's tensors, sorted. Tied tensors appear under each name."""
        return list(self._tensors)

    def get_tensor(self, name: str) -> T:
        """Reads one tensor into new memory."""
        return self.get_slice(name)[...]

    def get_slice(self, name: str) -> "TensorSlice[T]":
        """A tensor that is read only when it is indexed, as in `get_slice(name)[1000:2000]`."""
        return TensorSlice(self, name)

    def weight_sets(self) -> list[str]:
        """The names that `Store.open` takes as `weight_set`."""
        return list(self._sets)

    def files(self) -> list[str]:
        """The paths of the revision's files."""
        return self._handle.files()

    def read_file(self, path: str) -> bytes:
        """One whole file, such as `config.json`."""
        return bytes(self._handle.read_file(path))

    def close(self) -> None:
        """Releases the index. Tensors that were read stay valid."""
        self._opened, self._is_closed = None, True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __contains__(self, name: object) -> bool:
        return name in self._tensors or name in self._as_saved

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __repr__(self) -> str:
        return f"<shardstore.Snapshot of {self.revision}>"

    def __getstate__(self) -> dict[str, object]:
        native = "_all", "_tensors", "_as_saved"
        return {key: it for key, it in vars(self).items() if key not in native} | {"_opened": None}

    @property
    def _handle(self) -> _native.Snapshot:
        if self._is_closed:
            raise invalid(f"{self.revision} has been closed; read inside the `with` block")
        opened = self._opened
        if opened is None or opened.is_inherited():
            opened = self._opened = self._opener(str(self.revision))
        return opened

    @cached_property
    def _all(self) -> list[_native.Tensor]:
        return self._handle.tensors()

    @cached_property
    def _tensors(self) -> dict[str, _native.Tensor]:
        if self._set is not None and self._set not in self._sets:
            # One file of a save from many ranks can be opened as a set of its own.
            files = (it for it in self.files() if posixpath.splitext(it)[0] == self._set)
            return self._in_files(files)
        chosen = self._sets and (self._set or self._main_set())
        return _by_name(it for it in self._all if it.weight_set == chosen)

    @cached_property
    def _as_saved(self) -> dict[str, _native.Tensor]:
        """The tensors under their names in the files, such as `state_dict.bias` for `bias`."""
        sets = {it.weight_set for it in self._tensors.values()}
        files = {path for name in sets for path in self._files_of.get(name, ())}
        files |= {it.file for it in self._tensors.values()}
        # The pieces in `.distcp` files have no names.
        return self._in_files(it for it in sorted(files) if it and not it.endswith(".distcp"))

    def _in_files(self, paths: Iterable[str]) -> dict[str, _native.Tensor]:
        return _by_name(it for path in paths for it in self._handle.tensors_in_file(path))

    def _find(self, name: str) -> _native.Tensor:
        if name not in self:
            near = difflib.get_close_matches(name, self._tensors)
            message = f"the revision has no tensor `{name}`"
            for path, reason in self._handle.unread()[:1]:
                message += f" that can be read, but it may be in {path!r} ({reason})"
            raise NotFoundError(message, "unknown_tensor", near)
        return self._tensors.get(name) or self._as_saved[name]

    def _main_set(self) -> str:
        def rank(name: str) -> tuple[bool, bool]:
            files = self._files_of.get(name, ())
            return any(path.endswith(_SIDE_FORMATS) for path in files), self._sets[name]

        models = [name for name, is_training_state in self._sets.items() if not is_training_state]
        best = min(map(rank, models or self._sets))
        candidates = [name for name in self._sets if rank(name) == best]
        if len(candidates) == 1:
            return candidates[0]
        if "model" in candidates:
            return "model"
        raise invalid("there are several weight sets, so pass weight_set=", candidates)


class TensorSlice(Generic[T]):
    """A tensor that has not been read. Indexing it reads the rows that the first index spans."""

    def __init__(self, snapshot: Snapshot[T], name: str) -> None:
        self._snapshot, self._name = snapshot, name
        tensor = snapshot._find(name)
        self._dtype, self._shape, self._size = tensor.dtype, tensor.shape, tensor.size
        self._layout = Layout.of(self._dtype, self._shape, self._size)

    def get_shape(self) -> list[int]:
        """Outermost dimension first."""
        return list(self._shape)

    def get_dtype(self) -> str:
        """The safetensors name, such as `BF16`, or GGUF's, such as `Q4_K`."""
        return self._dtype

    def __getitem__(self, index: Index | tuple[Index, ...]) -> T:
        first, *rest = (index or (...,)) if isinstance(index, tuple) else (index,)
        dtype, shape = self._layout
        start, end = 0, self._size
        if shape and first is not None and first is not ...:
            rows, first = _rows_spanned(first, shape[0])
            row_size = self._size // max(1, shape[0])
            start, end, shape = rows.start * row_size, rows.stop * row_size, [len(rows), *shape[1:]]
        snapshot = self._snapshot
        data = snapshot._handle.read_tensor(snapshot._find(self._name), start, end)
        array: Any = snapshot._convert(data, Layout(dtype, shape))[first, *rest]
        result: T = array if snapshot._device == "cpu" else array.to(snapshot._device)
        return result


def _by_name(tensors: Iterable[_native.Tensor]) -> dict[str, _native.Tensor]:
    named = {name: tensor for tensor in tensors for name in tensor.names}
    return {name: named[name] for name in sorted(named)}


def _rows_spanned(index: SupportsIndex | slice, count: int) -> tuple[range, int | slice]:
    """The run of rows to read, and the index that picks from that run what `index` would."""
    if isinstance(index, slice):
        picked = range(count)[index]
        if not picked:
            return range(0), slice(None)
        low, high = sorted((picked[0], picked[-1]))
        return range(low, high + 1), slice(None, None, picked.step)
    row = operator.index(index)
    if not -count <= row < count:
        raise IndexError(f"row {row} is out of range for a tensor of {count} rows")
    return range(row % count, row % count + 1), 0
