"""What the ranks of the `distributed` suite do. It needs torch and shardstore's Python package."""

import importlib
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from shardstore.dcp import StorageReader, StorageWriter

from .process import BenchError, Run

MODEL = "model"


def on_ranks(world: int, work: Callable[..., Run], *arguments: object) -> Run:
    """Runs `work` in new processes. Time and memory are those of the rank that needed most."""
    os.environ |= {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [__name__, "deepspeed", "transformers.models.gpt2.modeling_gpt2"]
    )
    with (
        tempfile.TemporaryDirectory() as meeting,
        ProcessPoolExecutor(world, context, max_tasks_per_child=1) as pool,
    ):
        tasks = [pool.submit(as_rank, it, world, meeting, work, arguments) for it in range(world)]
        runs = [task.result() for task in tasks]
    seconds, cpu_seconds = max(it.seconds for it in runs), sum(it.cpu_seconds for it in runs)
    return Run(seconds, 0, cpu_seconds, max(it.peak_bytes for it in runs), "")


def as_rank(rank: int, world: int, meeting: str, work: Callable[..., Run], arguments: Any) -> Run:
    os.environ |= dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank))
    os.environ |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "LOCAL_SIZE"], str(world))
    dist.init_process_group("gloo", f"file://{meeting}/ranks", rank=rank, world_size=world)
    return work(*arguments)


def measured(work: Callable[[], object]) -> Run:
    """`peak_bytes` is what `work` took beyond the state that the rank already held."""

    def memory(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10

    os.sync()
    dist.barrier()
    # This resets the process's peak.
    Path("/proc/self/clear_refs").write_text("5")
    held, start, cpu = memory("VmRSS"), time.perf_counter(), time.process_time()
    work()
    os.sync()
    seconds = time.perf_counter() - start
    return Run(seconds, 0, time.process_time() - cpu, memory("VmHWM") - held, "")


def whole_state(source: Path) -> dict[str, Any]:
    state: dict[str, Any] = {"model": load_file(source / "model.safetensors")}
    if (source / "optimizer.pt").exists():
        saved = torch.load(source / "optimizer.pt", mmap=True)
        [group] = saved["param_groups"]
        named = {name: saved["state"][at] for at, name in enumerate(group["param_names"])}
        state["optimizer"] = {"state": named}
    return state


def split_state(source: Path, axis: int) -> Any:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))

    def split(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dim() == 0:
            return tensor.clone()
        placement = Shard(min(axis, tensor.dim() - 1))
        return distribute_tensor(tensor, mesh, [placement], src_data_rank=None).clone()

    state = tree_map_only(torch.Tensor, split, whole_state(source))
    # A state dict has the tied head under both names.
    state["model"]["lm_head.weight"] = state["model"]["transformer.wte.weight"]
    return state


def save_dcp(source: Path, axis: int, target: Path, is_store: bool) -> Run:
    state = split_state(source, axis)
    writer = StorageWriter(target, MODEL) if is_store else FileSystemWriter(target)
    return measured(lambda: save(state, storage_writer=writer))


def load_dcp(source: Path, target: Path, is_store: bool) -> Run:
    expected = split_state(source, 0)
    state = tree_map_only(torch.Tensor, torch.ones_like, expected)

    def work() -> None:
        reader = StorageReader(target, MODEL) if is_store else FileSystemReader(target)
        load(state, storage_reader=reader)

    run = measured(work)
    for pair in zip(tree_leaves(state), tree_leaves(expected), strict=True):
        if not torch.equal(*(it.to_local() if isinstance(it, DTensor) else it for it in pair)):
            raise BenchError(f"{target} gave other values than {source}")
    return run


def save_zero(source: Path, target: Path) -> Run:
    import deepspeed
    from deepspeed.utils import safe_set_full_fp32_param, safe_set_full_optimizer_state
    from transformers import AutoModelForCausalLM

    # Without its shared-memory operator, which it would compile, DeepSpeed uses gloo alone.
    vars(importlib.import_module("deepspeed.comm.torch"))["build_shm_op"] = lambda: None
    model = AutoModelForCausalLM.from_pretrained(source)
    config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 3}}
    optimizer = torch.optim.AdamW(model.parameters())
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    # A step makes the optimiser's state, which then gets the same values at every world size.
    tokens = torch.arange(4)[None]
    engine.backward(engine(tokens, labels=tokens).loss)
    engine.step()
    state = whole_state(source)
    for name, parameter in model.named_parameters():
        safe_set_full_fp32_param(parameter, state["model"][name])
        for moment in ("exp_avg", "exp_avg_sq"):
            value = state["optimizer"]["state"][name][moment]
            safe_set_full_optimizer_state(parameter, value, moment)
    return measured(lambda: engine.save_checkpoint(target))
