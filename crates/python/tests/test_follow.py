"""Publishing from memory, and updating tensors in place."""

import copy
import shutil
import threading

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from transformers import LlamaForCausalLM

import shardstore


def train(model, seed):
    """Moves about one weight in a hundred."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.dim() == 2:
                weight += 1e-3 * (torch.rand(weight.shape, generator=generator) < 0.01)


def assert_equal(found, expected):
    assert found.keys() == expected.keys()
    assert all(torch.equal(found[name], expected[name]) for name in expected)


def commit_live(store, tensors):
    report = store.commit_tensors(tensors, "m")
    store.tag(report, "live", force=True)
    return report


def test_a_model_follows_its_trainer_in_place(bucket, llama):
    store, trained = bucket, llama(width=128, layers=1).to(torch.bfloat16).eval()
    served = copy.deepcopy(trained)
    publisher = store.publisher("m", tag="live")
    last = publisher.publish(trained.state_dict())
    follower = store.follow("m@live", served.state_dict())
    assert str(follower.revision) == str(last)
    assert follower.wait(timeout=0) is None

    # The follower skips the steps around the one at which the chains are full.
    last_step = 0
    for step in range(1, 21):
        train(trained, step)
        report = publisher.publish(trained.state_dict(), meta={"step": step})
        if step in (1, 2, 14, 19, 20):
            assert str(follower.wait()) == str(report)
            update = follower.update()
            assert (update.previous, update.revision) == (last.revision, report.revision)
            assert "lm_head.weight" in update.changed
            assert "model.norm.weight" not in update.changed
            assert update.fetched_bytes < 0.02 * report.bytes * (step - last_step)
            assert_equal(served.state_dict(), trained.state_dict())
            last, last_step = report, step
    tokens = torch.arange(8)[None]
    assert torch.equal(served(tokens).logits, trained(tokens).logits)
    assert follower.update().changed == []
    assert store.verify()
    assert 0 < publisher.memory_bytes < 1.5 * report.bytes


def test_wait_returns_when_the_tag_moves_and_a_rollback_arrives_too(store):
    steps = [{"w": np.full(64, step, np.float32)} for step in range(2)]
    first = commit_live(store, steps[0])
    follower = store.follow("m@live", copy.deepcopy(steps[0]))
    trainer = threading.Thread(target=commit_live, args=(store, steps[1]))
    trainer.start()
    assert follower.wait(interval=0.01) == store.resolve("m@live")
    trainer.join()
    assert follower.update().changed == ["w"]
    assert follower.tensors["w"][0] == 1
    assert store.undo_tag("m", "live", expect=follower.revision).revision == first.revision
    moves = store.tag_log("m", "live", limit=2)
    assert [(it.number, it.undoes) for it in moves] == [(3, 2), (2, None)]
    assert (moves[1].from_, moves[1].to) == (first.revision, follower.revision.revision)
    assert follower.update().changed == ["w"]
    assert follower.tensors["w"][0] == 0


def test_ranks_reach_one_revision_although_the_tag_moves_between_their_updates(store):
    commit_live(store, {"w": torch.zeros(2, 4)})
    ranks = [
        store.follow("m@live", {"w": torch.zeros(1, 4)}, slices={"w": np.s_[rank : rank + 1]})
        for rank in range(2)
    ]
    commit_live(store, {"w": torch.ones(2, 4)})
    agreed = ranks[0].wait()
    for step, rank in enumerate(ranks, 2):
        rank.update(agreed)
        commit_live(store, {"w": torch.full([2, 4], float(step))})
        assert rank.revision == agreed
        assert torch.equal(rank.tensors["w"], torch.ones(1, 4))
        assert rank.wait(timeout=0) == store.resolve("m@live")


def test_a_saved_folder_without_its_tied_head_is_followed(store, saved):
    for folder in saved:
        store.commit(folder, "m")
    served, expected = (LlamaForCausalLM.from_pretrained(folder) for folder in saved)
    follower = store.follow("m", dict(served.state_dict(keep_vars=True)))
    assert follower.revision is None
    assert follower.wait(timeout=0)
    assert follower.update().changed == ["model.norm.weight"]
    assert_equal(served.state_dict(), expected.state_dict())


def test_a_distributed_save_is_followed(store, llama, tmp_path):
    trained = llama()
    served = copy.deepcopy(trained)
    train(trained, 1)
    dcp.save(trained.state_dict(), checkpoint_id=tmp_path / "save", no_dist=True)
    store.commit(tmp_path / "save", "m")
    assert store.follow("m", served.state_dict()).update().changed
    assert_equal(served.state_dict(), trained.state_dict())


def test_tensors_of_any_kind_and_content_are_brought_up_to_date(store):
    matrix = torch.arange(24.0).reshape(4, 6)
    names = ["turned", "inference", "big_endian", "strided", "rows", "columns", "q", "k"]
    others = {
        "scalar": torch.tensor(3.0),
        "empty": torch.zeros(0, 2),
        "flags": torch.tensor([True, False, True]),
        "half": torch.ones(3, dtype=torch.bfloat16),
    }
    commit_live(store, dict.fromkeys(names, matrix) | others | {"unfollowed": torch.ones(1)})
    with torch.inference_mode():
        inference = torch.zeros(6, 4).T
    fused = torch.zeros(8, 6)
    tensors = {
        "turned": torch.nn.Parameter(torch.zeros(6, 4).T),
        "inference": inference,
        "big_endian": np.zeros((4, 6), ">f4"),
        "strided": np.zeros((4, 12), np.float32)[:, ::2],
        "rows": torch.zeros(2, 6),
        "columns": np.zeros((4, 2), np.float32),
        "q": fused[:4],
        "k": fused[4:],
        "scalar": np.zeros((), np.float32),
        "empty": torch.zeros(0, 2),
        "flags": np.zeros(3, bool),
        "half": np.zeros(3, ml_dtypes.bfloat16),
    }
    slices = {"rows": np.s_[2:], "columns": np.s_[..., 1:3]}
    update = store.follow("m@live", tensors, slices=slices).update()
    assert update.changed == sorted(set(tensors) - {"empty"})
    for name, tensor in tensors.items():
        expected = others.get(name, matrix)[slices.get(name, ...)]
        assert tensor.tolist() == expected.tolist(), name
    assert torch.equal(fused, torch.cat([matrix, matrix]))


def read_only():
    array = np.zeros((2, 2), np.float32)
    array.flags.writeable = False
    return array


SHARED = torch.zeros(3, 2)


@pytest.mark.parametrize(
    ("tensors", "slices", "message"),
    [
        ({"wieght": torch.zeros(2, 2)}, {}, "no tensor `wieght`; did you mean weight"),
        ({"weight": torch.zeros(2, 2).half()}, {}, "is F16 of shape"),
        ({"weight": torch.zeros(4)}, {}, r"revision has F32 of shape \[2, 2\]"),
        ({"weight": torch.zeros(1, 2)}, {"weight": np.s_[2:3]}, r"slice takes \[0, 2\]"),
        ({"weight": torch.zeros(1, 2)}, {"weight": np.s_[::2]}, "without steps"),
        ({"weight": torch.zeros(2, 2)}, {"other": np.s_[:]}, "not among the tensors"),
        ({"weight": read_only()}, {}, "read-only"),
        ({"weight": SHARED[:2], "other": SHARED[1:]}, {}, "overlap in memory"),
        ({"weight": SHARED[:2], "other": SHARED[:2]}, {}, "tied to `weight` here"),
        ({}, {}, "no tensors"),
        (torch.nn.Linear(2, 2), {}, "such as a state_dict"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(store, tensors, slices, message):
    commit_live(store, {"weight": torch.ones(2, 2), "other": torch.eye(2)})
    with pytest.raises(shardstore.ShardstoreError, match=message):
        store.follow("m@live", tensors, slices=slices)


@pytest.mark.parametrize("staging_bytes", [None, 1])
def test_a_failed_update_leaves_the_old_revision_or_says_that_it_did_not(
    store, tmp_path, staging_bytes
):
    old, half, new = (
        {"a": torch.full([64], a), "b": torch.full([64], b)} for a, b in [(0, 1), (2, 1), (2, 3)]
    )
    commit_live(store, old)
    follower = store.follow("m@live", copy.deepcopy(old), staging_bytes=staging_bytes)
    commit_live(store, half)
    packs = set((tmp_path / "store/packs").glob("*/*"))
    commit_live(store, new)
    added = set((tmp_path / "store/packs").glob("*/*")) - packs
    lost = min(added, key=lambda pack: pack.stat().st_size)
    shutil.move(lost, tmp_path / "lost")

    is_mixed = staging_bytes is not None
    with pytest.raises(shardstore.PartlyUpdatedError if is_mixed else shardstore.DamagedError):
        follower.update()
    assert (follower.is_mixed, follower.revision is None) == (is_mixed, is_mixed)
    assert_equal(follower.tensors, half if is_mixed else old)

    shutil.move(tmp_path / "lost", lost)
    assert follower.update().changed == ["a", "b"]
    assert not follower.is_mixed
    assert_equal(follower.tensors, new)
