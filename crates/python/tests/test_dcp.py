"""`shardstore.dcp` in one process, held to torch's own writer and reader."""

import os
import pickle
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.api import CheckpointException

import shardstore
from shardstore.dcp import StorageReader, StorageWriter
from shardstore.dcp._file import RankFile

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def odd_state():
    grid = torch.arange(24.0).view(4, 6)
    tensors = {
        "plain": grid,
        "transposed": grid.T,
        "rows": grid[1:3],
        "expanded": grid[0].expand(3, 6),
        "bfloat16": grid.bfloat16(),
        "float8": grid.to(torch.float8_e5m2),
        "bool": grid > 7,
        "complex128": torch.complex(grid, grid).cdouble(),
        "conjugate": torch.complex(grid, grid).conj(),
        "scalar": torch.tensor(7),
        "empty": torch.empty(0, 3),
        "parameter": torch.nn.Parameter(grid + 1),
    }
    return {"model": tensors, "optimizer": {"plain": grid + 2}, "step": 5, "note": "text"}


def blank(value):
    if isinstance(value, dict):
        return {key: blank(it) for key, it in value.items()}
    return torch.zeros(value.shape, dtype=value.dtype) if torch.is_tensor(value) else None


def assert_loads(reader, expected):
    state = blank(expected)
    dcp.load(state, storage_reader=reader)
    for key, value in expected.items():
        if isinstance(value, str):
            assert state[key] == value
        else:
            torch.testing.assert_close(state[key], value, rtol=0, atol=0)


@pytest.mark.parametrize("file_bytes", [100, 1 << 20])
def test_both_readers_load_what_the_writer_saved(store, tmp_path, monkeypatch, file_bytes):
    monkeypatch.setattr("shardstore.dcp._writer._FILE_BYTES", file_bytes)
    monkeypatch.setattr("shardstore.dcp._reader._BATCH_BYTES", file_bytes)
    writer = StorageWriter(store, "m", tags="v1", meta={"step": 5}, files={"notes": b"text"})
    metadata = dcp.save(odd_state(), storage_writer=writer)
    assert metadata.storage_meta.checkpoint_id == str(store.resolve("m@step=5"))
    assert writer.report.tags == ["v1"]
    assert not [it for it in writer.report.findings if it.severity != "note"]
    assert_loads(StorageReader(store, "m@v1"), odd_state())
    store.checkout("m", tmp_path / "out")
    assert (len(list(tmp_path.glob("out/*.distcp"))) > 5) == (file_bytes == 100)
    assert_loads(dcp.FileSystemReader(tmp_path / "out"), odd_state())
    dcp.save(odd_state(), storage_writer=writer)
    assert not writer.report.created


def test_the_reader_loads_what_torch_saved(store, tmp_path):
    for name in ("a", "b"):
        dcp.save(odd_state() | {"note": name}, checkpoint_id=tmp_path / "saved" / name)
    assert_loads(
        StorageReader(store, store.commit(tmp_path / "saved/a", "one")), odd_state() | {"note": "a"}
    )
    store.commit(tmp_path / "saved", "two")
    assert_loads(StorageReader(store, "two", folder="b"), odd_state() | {"note": "b"})
    with pytest.raises(ValueError, match="folder=; did you mean a or b"):
        StorageReader(store, "two")
    with pytest.raises(LookupError, match="did you mean a or b"):
        StorageReader(store, "two", folder="c")


def test_a_file_is_that_of_torch_save_around_the_tensors_own_memory(tmp_path):
    rows = torch.randn(8, 100)[2:6]
    planner = dcp.DefaultSavePlanner()
    planner.set_up_planner({"rows": rows})
    file = RankFile("__0_0.distcp")
    file.add(planner.create_local_plan().items[0], rows)
    _, (memory, piece), _ = file.parts
    assert memory.ctypes.data == rows.data_ptr()
    assert piece == ("rows", "F32", [4, 100], [0, 0], [4, 100])
    dcp.save({"rows": rows}, checkpoint_id=tmp_path)
    assert b"".join(part for part, _ in file.parts) == (tmp_path / file.name).read_bytes()


def test_targets_may_be_cast_strided_or_tied(store):
    grid = torch.randn(6, 4)
    dcp.save(dict.fromkeys("abcd", grid), storage_writer=StorageWriter(store, "m"))
    tied = torch.nn.Parameter(torch.zeros(6, 4))
    state = {"a": torch.zeros(6, 4).bfloat16(), "b": torch.zeros(4, 6).T, "c": tied, "d": tied}
    dcp.load(state, storage_reader=StorageReader(store, "m"))
    assert all(torch.equal(it, grid.to(it.dtype)) for it in state.values())


def test_a_planner_gets_one_item_at_a_time(store):
    class Doubling(dcp.DefaultLoadPlanner):
        def resolve_tensor(self, item):
            self.held = torch.empty(item.lengths)
            return self.held

        def commit_tensor(self, item, tensor):
            super().resolve_tensor(item).copy_(self.held * 2)

    saved = {"a": torch.randn(3), "b": torch.randn(3)}
    dcp.save(saved, storage_writer=StorageWriter(store, "m"))
    state = blank(saved)
    dcp.load(state, storage_reader=StorageReader(store, "m"), planner=Doubling())
    assert all(torch.equal(state[key], saved[key] * 2) for key in saved)


def test_safetensors_load_by_their_names(store, saved):
    store.commit(saved[1], "m")
    with store.open("m", "pt") as model:
        assert_loads(StorageReader(store, "m"), {key: model.get_tensor(key) for key in model})


def test_a_load_fetches_only_what_it_needs(store):
    first = {"wanted": torch.randn(1000)}
    dcp.save(first, storage_writer=StorageWriter(store, "m"))
    state = first | {"other": torch.randn(1 << 20)}
    dcp.save(state, storage_writer=StorageWriter(store, "m"))
    files = (it for it in Path(store.location, "packs").rglob("*") if it.is_file())
    pack = max(files, key=lambda it: it.stat().st_size)
    pack.chmod(0o644)
    with pack.open("r+b") as file:
        file.seek(1 << 20)
        file.write(bytes(1000))
    assert_loads(StorageReader(store, "m"), first)
    with pytest.raises(CheckpointException, match=r"DamagedError.*other"):
        assert_loads(StorageReader(store, "m"), state)


def test_metadata_cannot_run_code(store, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    dcp.save({"a": torch.ones(2)}, checkpoint_id=tmp_path / "saved")
    whole = (tmp_path / "saved/.metadata").read_bytes()
    cases = {"mkdir": pickle.dumps(MakesAFolder()), "truncated": whole[:99], "not the": b"N."}
    for cause, data in cases.items():
        (tmp_path / "saved/.metadata").write_bytes(data)
        store.commit(tmp_path / "saved", "m", allow_broken=True)
        with pytest.raises(shardstore.InvalidArgumentError, match=cause):
            StorageReader(store, "m")
    assert not (tmp_path / "ran").exists()


def test_what_cannot_work_is_refused(store):
    def save(model="m", options=(), **arguments):
        writer = StorageWriter(store, model, **dict(options))
        dcp.save({"a": torch.randn(2)}, storage_writer=writer, **arguments)

    save(options={"tags": "v1"})
    with pytest.raises(CheckpointException, match="v1"):
        save(options={"tags": "v1"})
    with pytest.raises(CheckpointException, match="my model"):
        save("my model")
    with pytest.raises(ValueError, match="use_collectives"):
        save(use_collectives=False)
    with pytest.raises(ValueError, match="checkpoint_id"):
        save(checkpoint_id="step-5")
    with pytest.raises(ValueError, match="save's own"):
        save(options={"files": {".metadata": b""}})
    with pytest.raises(LookupError, match="v2"):
        StorageReader(store, "m@v2")
    assert len(store.log("m")) == 1
