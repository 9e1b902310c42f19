"""`shardstore.dcp` on several real ranks."""

import os
import signal
import subprocess
import threading

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from conftest import make_llama
from ranks import KILLED, command, on_ranks, run
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

import shardstore
from shardstore.dcp import StorageReader, StorageWriter


class Training:
    """FSDP2 with AdamW, saved the way that torch's tutorial does it."""

    def __init__(self):
        self.model, self.steps = make_llama(), 0
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for module in [*self.model.model.layers, self.model]:
            fully_shard(module, mesh=mesh)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-2)

    def step(self):
        self.steps += 1
        torch.manual_seed(self.steps)
        tokens = torch.randint(128, (2, 16))
        loss = self.model(tokens, labels=tokens).loss
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()

    def state_dict(self):
        model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optim": optimizer, "steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]
        saved = {"model_state_dict": state["model"], "optim_state_dict": state["optim"]}
        set_state_dict(self.model, self.optimizer, **saved)


def train_and_save(store, folder):
    training = Training()
    for step in (1, 2):
        training.step()
        dcp.save({"app": training}, storage_writer=StorageWriter(store, "run", meta={"step": step}))
    dcp.save({"app": training}, checkpoint_id=folder)
    return [training.step() for _ in range(3)]


def load_and_go_on(store, *folders):
    losses = []
    for reader in [StorageReader(store, "run@step=2"), *map(dcp.FileSystemReader, folders)]:
        training = Training()
        dcp.load({"app": training}, storage_reader=reader)
        losses.append([training.step() for _ in range(3)])
    return losses


def test_four_ranks_save_to_a_bucket_and_three_go_on(bucket, tmp_path):
    unbroken, *_ = on_ranks(4, train_and_save, bucket, tmp_path / "by-torch")
    assert bucket.verify()
    assert bucket.diff("run", tmp_path / "by-torch").same_weights
    bucket.checkout("run", tmp_path / "checkout")
    results = on_ranks(3, load_and_go_on, bucket, tmp_path / "by-torch", tmp_path / "checkout")
    for ours, torchs, from_checkout in results:
        assert ours == torchs == from_checkout
        assert ours == pytest.approx(unbroken, rel=1e-5)


def whole(seed):
    generator = torch.Generator().manual_seed(seed)
    shapes = {"large": (601, 301), "cube": (5, 7, 3), "fewer rows than ranks": (1, 9)}
    return {key: torch.randn(shape, generator=generator) for key, shape in shapes.items()}


def split(seed, *placements):
    placements = placements or [Shard(0)]
    mesh = init_device_mesh("cpu", (2, 2) if len(placements) == 2 else (dist.get_world_size(),))
    return {
        key: distribute_tensor(tensor, mesh, placements, src_data_rank=None)
        for key, tensor in whole(seed).items()
    }


def assert_loads(reader, seed, *placements):
    state = split(-1, *placements)
    dcp.load(state, storage_reader=reader)
    for key, expected in split(seed, *placements).items():
        assert torch.equal(state[key].to_local(), expected.to_local()), key


def save_and_load_every_way(store):
    ways = [[Shard(0)], [Shard(1)], [Shard(0), Shard(1)], [Replicate(), Shard(1)], [Replicate()]]
    reports = []
    for saved in ways:
        writer = StorageWriter(store, "m")
        revision = dcp.save(split(0, *saved), storage_writer=writer).storage_meta.checkpoint_id
        reports.append(writer.report)
        for loaded in ways[:3]:
            assert_loads(StorageReader(store, revision), 0, *loaded)

    # Rank 0 looks the latest revision up before it moves, and the others after.
    reader = StorageReader(store, "m") if dist.get_rank() == 0 else None
    dcp.save(split(1, Shard(1)), storage_writer=StorageWriter(store, "m"))
    reader = reader or StorageReader(store, "m")
    assert_loads(reader, 0)
    assert str(reader.revision) == revision

    # One rank has nothing to write, and later plans come from torch's cache.
    writer = StorageWriter(store, "cached")
    for value in (1.0, 2.0):
        planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
        dcp.save({"a": torch.tensor(value)}, storage_writer=writer, planner=planner)
        assert store.open("cached").get_tensor("a") == value
    return reports


def test_any_split_loads_as_any_other_and_is_stored_once(store):
    first, *later = on_ranks(4, save_and_load_every_way, store)[0]
    shares = [report.stored_bytes / first.stored_bytes for report in later]
    assert max(shares) < 0.05, shares
    assert all(store.diff(first, report).same_weights for report in later)
    assert store.verify()


def save_in_the_background(store):
    for seed, kind in enumerate(AsyncCheckpointerType):
        state, writer = split(seed), StorageWriter(store, "m")
        saving = dcp.async_save(state, storage_writer=writer, async_checkpointer_type=kind)
        for tensor in state.values():
            tensor.zero_()
        assert_loads(StorageReader(store, saving.result().storage_meta.checkpoint_id), seed)


def test_a_save_can_run_in_a_thread_or_a_process(store):
    on_ranks(2, save_in_the_background, store)
    assert len(store.log("m")) == 2


class FailingPlanner(dcp.DefaultSavePlanner):
    def resolve_data(self, item):
        if dist.get_rank() == 1:
            raise OSError("this rank fails")
        return super().resolve_data(item)


class CollectedWriter(StorageWriter):
    """Starts a `gc` when all packs are written and no revision needs them yet."""

    def finish(self, metadata, results):
        line = command(self.store, "gc", "--thorough")
        self.gc = subprocess.Popen(line, stderr=subprocess.PIPE, text=True)
        # This returns when it has ended, or says that it waits for the save.
        self.gc.stderr.readline()
        super().finish(metadata, results)


def save_beside_gc(store, other):
    writer = CollectedWriter(store, "m")
    dcp.save(split(0), storage_writer=writer)
    if dist.get_rank() == 0:
        assert writer.gc.wait() == 0
    assert_loads(StorageReader(store, "m"), 0)

    writer = StorageWriter(store, "m")
    with pytest.raises(CheckpointException, match="this rank fails") as failure:
        dcp.save(split(1), storage_writer=writer, planner=FailingPlanner())
    # The writer and the failure's frames are still alive, and the lock is not.
    if dist.get_rank() == 0:
        run(store, "gc")
    del failure

    with pytest.raises(CheckpointException, match="give every rank the same store"):
        dcp.save(split(2), storage_writer=StorageWriter([store, other][dist.get_rank()], "m"))


@pytest.mark.parametrize("place", ["store", "bucket"])
def test_gc_spares_a_save_and_does_not_wait_for_one_that_failed(place, request, tmp_path):
    store, other = request.getfixturevalue(place), shardstore.Store(tmp_path / "other")
    other.commit_tensors(whole(3), "m")
    on_ranks(2, save_beside_gc, store, other)
    assert len(store.log("m")) == 1
    assert store.verify()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def save_and_be_killed(store, seed, victim, moment):
    """`moment` is before or after a method, or some seconds after the writing has begun."""
    when, method = moment if isinstance(moment, tuple) else (moment, "write_data")
    state, writer = split(seed), StorageWriter(store, "m", meta={"seed": seed})
    original = getattr(writer, method)

    def deadly(*arguments, **named):
        if isinstance(when, float):
            threading.Timer(when, die).start()
            return original(*arguments)
        if when == "after":
            original(*arguments, **named)
        die()

    if dist.get_rank() == victim:
        setattr(writer, method, deadly)
    try:
        dcp.save(state, storage_writer=writer)
    except RuntimeError:
        if dist.get_rank() == 0:
            # Its own lock is gone, although it lives. The killed rank held none.
            run(store, "gc")
        return "failed"
    return "saved"


@pytest.mark.parametrize(
    ("place", "victim", "moment"),
    [
        ("store", 1, ("before", "prepare_local_plan")),
        ("store", 0, ("after", "prepare_global_plan")),
        ("store", 2, ("after", "write_data")),
        ("store", 0, ("after", "finish")),
        ("store", 0, 0.05),
        ("store", 1, 0.02),
        ("bucket", 1, ("before", "write_data")),
        ("bucket", 0, ("before", "finish")),
        ("bucket", 0, 0.2),
        ("bucket", 2, 0.05),
    ],
)
def test_a_killed_rank_leaves_a_revision_whole_or_absent(place, victim, moment, request):
    store = request.getfixturevalue(place)
    store.commit_tensors(whole(0), "m", meta={"seed": 0})
    outcomes = on_ranks(3, save_and_be_killed, store, 1, victim, moment)
    seed = int(store.log("m")[0].meta["seed"])
    if isinstance(moment, tuple):
        assert outcomes == [KILLED if rank == victim else "failed" for rank in range(3)]
        assert seed == (moment == ("after", "finish"))
    assert seed == 1 or "saved" not in outcomes
    assert store.verify()
    with store.open("m", "pt") as stored:
        assert all(torch.equal(stored.get_tensor(key), it) for key, it in whole(seed).items())


def follow_shards(location):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    placements = {"rows": Shard(0), "columns": Shard(1), "all": Replicate()}
    tensors = {
        name: distribute_tensor(torch.zeros(5, 7), mesh, [placement])
        for name, placement in placements.items()
    }
    shardstore.Store(location).follow("m", tensors).update()
    return [tensor.full_tensor().tolist() for tensor in tensors.values()]


def test_each_rank_follows_its_own_shard_of_a_dtensor(store):
    matrix = torch.arange(35.0).reshape(5, 7)
    store.commit_tensors(dict.fromkeys(["rows", "columns", "all"], matrix), "m")
    assert on_ranks(2, follow_shards, store.location) == [[matrix.tolist()] * 3] * 2
