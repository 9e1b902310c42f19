"""Saves and loads `torch.distributed.checkpoint` state straight from the ranks.

    dcp.save(state, storage_writer=StorageWriter(store, "my-run", meta={"step": 500}))
    dcp.load(state, storage_reader=StorageReader(store, "my-run@step=500"))

No temporary folder is written, and with a bucket the ranks need no shared filesystem.
"""

from ._reader import StorageReader
from ._writer import StorageWriter

__all__ = ["StorageReader", "StorageWriter"]
