"""Writes a long history of tiny revisions in the store's format, faster than commits could."""

import json
import random
import struct
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime

from blake3 import blake3

PACKS_PER_REVISION = 20
FIRST_TIME = 1_700_000_000


def number(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)


def sealed(key: str, body: bytes) -> bytes:
    return body + blake3(key.encode() + body).digest()[:16]


def pack(name: bytes, records: list[tuple[bytes, bytes]]) -> tuple[str, bytes]:
    """Each record is its kind with its subject, and its bytes."""
    key, body, directory = f"packs/{name.hex()[:2]}/{name.hex()}", b"", b""
    for kind, data in records:
        header = blake3(data).digest() + kind + b"\0" + 2 * number(len(data))
        record = b"\xf3SSr" + header + data
        body += record + struct.pack("<I", zlib.crc32(record) ^ int.from_bytes(name[:4], "little"))
        directory += header
    tail = sealed(key, directory)
    return key, body + tail + struct.pack("<I", len(tail)) + b"SSp1"


def history(model: str, revisions: int) -> Iterator[tuple[str, bytes]]:
    """Each object's key and bytes. A file has its own pack, and a revision's tables share one."""
    rng, parent = random.Random(0), None
    for position in range(revisions):
        files, tables, packs = [], [], []
        for index in range(PACKS_PER_REVISION - 1):
            data = rng.randbytes(64)
            blob = blake3(data).digest()
            table = b"\0" + number(len(data)) + blob
            content = blake3(struct.pack("<Q", len(data)) + blob)
            tables.append((b"\2" + content.digest(), table))
            ids = {"content": content.hexdigest(), "table": blake3(table).hexdigest()}
            files.append({"path": f"{index:02}.dat", "size": len(data), **ids})
            packs.append(pack(rng.randbytes(16), [(b"\0", data)]))
        packs.append(pack(rng.randbytes(16), tables))
        yield from packs
        time = FIRST_TIME + position
        manifest = {
            "time": datetime.fromtimestamp(time, UTC).isoformat(),
            "number": position,
            "parent": parent,
            "replaces": None,
            "base": None,
            "author": "",
            "message": "",
            "meta": {},
            "files": files,
            "weight_sets": [],
            "reading": {"unread": []},
            "findings": [],
        }
        revision = json.dumps(manifest).encode()
        parent = blake3(revision).hexdigest()
        hint = f"models/{model}/hints/{parent}"
        sizes = (bytes.fromhex(key[-32:]) + number(len(body)) for key, body in packs)
        yield hint, sealed(hint, b"".join(sizes))
        yield f"models/{model}/revisions/{time * 10**9:020}-{parent}", revision
