"""Turns a tensor's bytes into a numpy array or a torch tensor, without a copy."""

from math import prod
from typing import Any, NamedTuple, Self

# numpy, with ml_dtypes, and torch agree on these names.
_DTYPES = {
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


class Layout(NamedTuple):
    """How a tensor is handed out."""

    dtype: str
    shape: list[int]

    @classmethod
    def of(cls, dtype: str, shape: list[int], size: int) -> Self:
        """A packed or block-quantised tensor becomes bytes, with its rows kept apart."""
        if dtype in _DTYPES:
            return cls(_DTYPES[dtype], shape)
        rows = prod(shape[:-1])
        return cls("uint8", [*shape[:-1], size // rows] if rows and size % rows == 0 else [size])


def as_numpy(data: bytearray, layout: Layout) -> Any:
    import ml_dtypes
    import numpy

    dtype = getattr(ml_dtypes, layout.dtype, layout.dtype)
    return numpy.frombuffer(data, dtype).reshape(layout.shape)


def as_torch(data: bytearray, layout: Layout) -> Any:
    import torch

    dtype = getattr(torch, layout.dtype)
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return flat.reshape(layout.shape)
