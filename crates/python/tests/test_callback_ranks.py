"""Real Trainer runs on two ranks."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from accelerate import DistributedType
from accelerate.state import AcceleratorState, PartialState
from conftest import make_llama
from ranks import on_ranks, use_deepspeed
from test_callback import Preempts, losses, steps, trainer

import shardstore
from shardstore.transformers import ShardstoreCallback


def options_for(engine):
    if engine == "ZeRO-3":
        use_deepspeed()
        # accelerate sees the other ranks only with `use_cpu`, and DeepSpeed only without.
        PartialState._prepare_backend = lambda *_, **__: ("gloo", DistributedType.MULTI_CPU)
        batches = dict.fromkeys(["train_batch_size", "train_micro_batch_size_per_gpu"], "auto")
        return {"deepspeed": batches | {"zero_optimization": {"stage": 3}}, "use_cpu": False}
    if engine == "FSDP2":
        allow_fsdp_on_the_cpu()
        config = {"version": 2, "state_dict_type": "SHARDED_STATE_DICT"}
        return {"fsdp": True, "fsdp_config": config}
    return {}


def allow_fsdp_on_the_cpu():
    """torch can, but accelerate chooses FSDP only where there is an accelerator."""
    set_up = AcceleratorState.__init__

    def with_fsdp(state, *arguments, fsdp_plugin=None, **options):
        set_up(state, *arguments, fsdp_plugin=fsdp_plugin, **options)
        if fsdp_plugin is not None:
            state.distributed_type, state.fsdp_plugin = DistributedType.FSDP, fsdp_plugin

    AcceleratorState.__init__ = with_fsdp


def train(engine, output, *callbacks, resume=None, **options):
    options |= {"ddp_backend": "gloo", "optim": "adamw_torch"} | options_for(engine)
    run = trainer(make_llama(), output, *callbacks, **options)
    run.train(resume_from_checkpoint=resume)
    return losses(run)


def train_until_preempted(engine, store, output):
    callback = ShardstoreCallback("run", store)
    found = train(engine, output, Preempts(5), callback, enable_jit_checkpoint=True)
    assert len(callback.reports) == (3 if dist.get_rank() == 0 else 0)
    return found


def resume(engine, folder):
    return train(engine, folder.parent, resume=str(folder))


@pytest.mark.parametrize(
    ("engine", "of_rank_one"),
    [("DDP", "rng_state_1.pth"), ("FSDP2", "__1_0.distcp"), ("ZeRO-3", "zero_pp_rank_1")],
)
def test_the_files_of_all_ranks_are_stored_and_resume(engine, of_rank_one, store, tmp_path):
    first, _ = on_ranks(2, train_until_preempted, engine, store, tmp_path / "out")
    assert steps(store) == [2, 4, 5]
    assert store.verify("run", against=tmp_path / "out/checkpoint-5")
    with store.open("run", "pt") as last:
        assert any(of_rank_one in path for path in last.files())
        expected = make_llama().model.embed_tokens.weight
        assert last.get_tensor("model.embed_tokens.weight").shape == expected.shape
        assert not torch.equal(last.get_tensor("model.embed_tokens.weight"), expected)
    store.checkout("run@step=2", tmp_path / "again/checkpoint-2")
    second, _ = on_ranks(2, resume, engine, tmp_path / "again/checkpoint-2")
    assert second[:5] == first


TIMEOUT_SECONDS = 5


class SlowStore(shardstore.Store):
    """Its first commit outlasts the timeout of the ranks' collectives, and its second fails."""

    def commit_each(self, sources, model, **options):
        if sources[0].name == "checkpoint-2":
            time.sleep(TIMEOUT_SECONDS * 1.5)
            return super().commit_each(sources, model, **options)
        raise OSError("the disk is gone")


def train_with_a_slow_store(store, output):
    with pytest.raises(Exception, match="my run"):
        train("DDP", output, ShardstoreCallback("my run", store))
    # Only now, since ranks can be far apart while they start.
    dist.barrier()
    dist.group.WORLD.set_timeout(timedelta(seconds=TIMEOUT_SECONDS))
    with pytest.raises(Exception, match="checkpoint-4 is not stored") as failure:
        train("DDP", output, ShardstoreCallback("run", store))
    dist.barrier()
    return failure.type


def test_a_slow_commit_times_no_rank_out_and_a_failed_one_stops_all(tmp_path):
    store = SlowStore(tmp_path / "store")
    failures = on_ranks(2, train_with_a_slow_store, store, tmp_path / "out")
    assert failures == [OSError, shardstore.ShardstoreError]
    assert steps(store) == [2]
