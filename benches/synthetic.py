"""Large seeded BF16 models, made at about the speed of the disk.

The same arguments give the same bytes, so a source can be deleted to make room and its checkout
still be compared with it.
"""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from math import prod

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray

from .folders import Contents

Shapes = dict[str, tuple[int, ...]]
POOL = 1 << 23
BLOCK = 1 << 19
SIGN_AND_MANTISSA = 0x807F


@cache
def pools() -> tuple[NDArray[np.uint16], NDArray[np.uint16]]:
    rng = np.random.default_rng(0)
    weights = (rng.standard_normal(POOL, np.float32) * 0.02).astype(bfloat16).view(np.uint16)
    return weights, rng.integers(0, 1 << 16, POOL, np.uint16) & np.uint16(SIGN_AND_MANTISSA)


def values(count: int, seed: Sequence[int]) -> Iterator[bytes]:
    """Exponents as in real weights, with signs and mantissas mixed so that no chunk recurs."""
    weights, noise = pools()
    rng = np.random.default_rng(seed)
    for done in range(0, count, BLOCK):
        length = min(BLOCK, count - done)
        a, b, c = rng.integers(0, POOL - BLOCK, 3)
        yield (weights[a : a + length] ^ noise[b : b + length] ^ noise[c : c + length]).tobytes()


def shard(shapes: Shapes, seed: Sequence[int]) -> Iterator[bytes]:
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    yield from values(end // 2, seed)


def model(shapes: Shapes, shards: int, changed_shards: int = 0) -> Contents:
    """A sharded model. The first `changed_shards` hold other values than they otherwise would."""
    names = list(shapes)
    files = {}
    weight_map: dict[str, str] = {}
    for number in range(shards):
        file = f"model-{number + 1:05d}-of-{shards:05d}.safetensors"
        held = names[len(names) * number // shards : len(names) * (number + 1) // shards]
        files[file] = shard(
            {name: shapes[name] for name in held}, [number, number < changed_shards]
        )
        weight_map |= dict.fromkeys(held, file)
    total = sum(2 * prod(shape) for shape in shapes.values())
    index = json.dumps({"metadata": {"total_size": total}, "weight_map": weight_map}, indent=2)
    return {**files, "model.safetensors.index.json": [index.encode()]}
