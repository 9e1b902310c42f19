"""Turns a tensor's bytes into a numpy array or a torch tensor and back, without a copy."""

from __future__ import annotations

import sys
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from ._errors import invalid

if TYPE_CHECKING:
    import numpy
    import torch
    from numpy.typing import NDArray

Bytes: TypeAlias = "NDArray[numpy.uint8]"

# numpy, with ml_dtypes, and torch agree on these names.
DTYPES = {
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"C{bits}": f"complex{bits}" for bits in (64, 128)},
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
# safetensors has no complex128.
_STORED_DTYPES = {name: stored for stored, name in DTYPES.items() if stored != "C128"}


class Layout(NamedTuple):
    """How a tensor is handed out."""

    dtype: str
    shape: list[int]

    @classmethod
    def of(cls, dtype: str, shape: list[int], size: int) -> Self:
        """A packed or block-quantised tensor becomes bytes, with its rows kept apart."""
        if dtype in DTYPES:
            return cls(DTYPES[dtype], shape)
        rows = prod(shape[:-1])
        return cls("uint8", [*shape[:-1], size // rows] if rows and size % rows == 0 else [size])


def as_numpy(data: bytearray | memoryview, layout: Layout) -> Any:
    import ml_dtypes
    import numpy

    dtype = getattr(ml_dtypes, layout.dtype, layout.dtype)
    return numpy.frombuffer(data, dtype).reshape(layout.shape)


def as_torch(data: bytearray | memoryview, layout: Layout) -> Any:
    import torch

    dtype = getattr(torch, layout.dtype)
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return flat.reshape(layout.shape)


def dtype_of(dtype: torch.dtype | numpy.dtype[Any]) -> str | None:
    """The safetensors name, if there is one."""
    return _STORED_DTYPES.get(getattr(dtype, "name", str(dtype).removeprefix("torch.")))


def bytes_of_torch(tensor: torch.Tensor) -> Bytes:
    """The tensor's bytes in row-major order. A contiguous CPU tensor is not copied."""
    import torch

    dense = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
    # A lone element counts as contiguous with any stride, and `view` then refuses it.
    return dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy()


def describe(name: str, tensor: Any) -> tuple[str, str, list[int], Bytes]:
    """The name, dtype, shape and little-endian bytes of a numpy array or a torch tensor."""
    import numpy

    torch = sys.modules.get("torch")
    is_torch = torch is not None and isinstance(tensor, torch.Tensor)
    if not isinstance(name, str):
        raise invalid(f"a tensor's name must be a string, not {name!r}")
    if not is_torch and not isinstance(tensor, numpy.ndarray | numpy.generic):
        kind = type(tensor).__name__
        raise invalid(f"{name!r} is a {kind}, not a torch tensor or a numpy array")
    dtype = dtype_of(tensor.dtype)
    if dtype is None:
        raise invalid(f"{name!r} is {tensor.dtype}, which safetensors cannot hold; convert it")
    if torch is None or not is_torch:
        array = numpy.asarray(tensor)
        if array.dtype.byteorder == ">":
            array = array.astype(array.dtype.newbyteorder("<"))
        return name, dtype, list(array.shape), array.ravel().view(numpy.uint8)
    if tensor.is_meta:
        raise invalid(f"{name!r} is on the meta device, so it has no values")
    if type(tensor.detach()) is not torch.Tensor or tensor.layout != torch.strided:
        raise invalid(
            f"{name!r} is not a plain dense tensor; convert it, or if ranks share it, "
            "save it with shardstore.dcp.StorageWriter"
        )
    return name, dtype, list(tensor.shape), bytes_of_torch(tensor)
