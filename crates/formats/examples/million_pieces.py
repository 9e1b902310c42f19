"""Writes a DCP save of 1,024 ranks and 1,024,000 pieces: million_pieces.py FOLDER

The metadata is made of torch's own classes. The ranks' files are links to one, to spare the disk.
"""

import io
import pickle
import sys
from pathlib import Path

import torch
from torch.distributed.checkpoint import metadata as dcp
from torch.distributed.checkpoint.filesystem import _StorageInfo

RANKS, TENSORS, ROWS, COLUMNS = 1024, 1000, 4, 8


def write(folder: Path) -> None:
    piece = io.BytesIO()
    torch.save(torch.ones(ROWS, COLUMNS), piece)
    length = piece.tell()
    files = [f"__{rank}_0.distcp" for rank in range(RANKS)]
    folder.mkdir(parents=True)
    (folder / files[0]).write_bytes(piece.getvalue() * TENSORS)
    for file in files[1:]:
        (folder / file).hardlink_to(folder / files[0])

    metadata = dcp.Metadata({}, planner_data={}, storage_data={})
    for number in range(TENSORS):
        key = f"layers.{number}.weight"
        name, chunks = f"model.{key}", []
        for rank, file in enumerate(files):
            corner = torch.Size([rank * ROWS, 0])
            chunks.append(dcp.ChunkStorageMetadata(corner, torch.Size([ROWS, COLUMNS])))
            # Each rank sends its own copy of the name, so a real pickle repeats it for each piece.
            index = dcp.MetadataIndex(f"model.{key}", corner, rank)
            metadata.storage_data[index] = _StorageInfo(file, number * length, length)
        properties, shape = dcp.TensorProperties(torch.float32), torch.Size([RANKS * ROWS, COLUMNS])
        metadata.state_dict_metadata[name] = dcp.TensorStorageMetadata(properties, shape, chunks)
        metadata.planner_data[name] = ("model", key)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
