"""Saves of DCP, DeepSpeed and Lightning become models again, and are compared by their values."""

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from conftest import make_llama
from ranks import on_ranks, run, use_deepspeed
from test_dcp_ranks import Training
from transformers import AutoModelForCausalLM

from shardstore.dcp import StorageWriter

TOKENS = torch.arange(16)[None]


def save_dcp(store, folder):
    training, weights = Training(), []
    files = {"config.json": training.model.config.to_json_string().encode()}
    for _ in range(2):
        training.step()
        dcp.save({"app": training}, storage_writer=StorageWriter(store, "run", files=files))
        weights.append({k: it.full_tensor() for k, it in training.model.named_parameters()})
    return [{key: it.detach().clone() for key, it in step.items()} for step in weights]


def save_zero(store, folder):
    deepspeed, model, weights = use_deepspeed(), make_llama(), []
    config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 3}}
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    for step in range(2):
        engine.backward(engine(TOKENS, labels=TOKENS).loss)
        engine.step()
        engine.save_checkpoint(folder / str(step))
        whole = deepspeed.utils.safe_get_full_fp32_param
        weights.append({key: whole(it).clone() for key, it in model.named_parameters()})
        if dist.get_rank() == 0:
            model.config.save_pretrained(folder / str(step))
            store.commit(folder / str(step), "run")
    return weights


def save_lightning(store, folder):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = make_llama()

        def training_step(self, batch):
            return self.model(batch, labels=batch).loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), lr=1e-2)

    module, weights = Module(), []
    for step in range(2):
        trainer = lightning.Trainer(
            accelerator="cpu", max_steps=1, barebones=True, default_root_dir=folder
        )
        trainer.fit(module, torch.utils.data.DataLoader(TOKENS))
        trainer.save_checkpoint(folder / f"{step}/last.ckpt")
        module.model.config.save_pretrained(folder / str(step))
        store.commit(folder / str(step), "run")
        weights.append({k: it.detach().clone() for k, it in module.model.named_parameters()})
    return weights


@pytest.mark.parametrize(("save", "world"), [(save_dcp, 3), (save_zero, 2), (save_lightning, 1)])
def test_a_save_exports_with_equal_logits_and_differs_as_numpy_says(save, world, store, tmp_path):
    old, new = on_ranks(world, save, store, tmp_path / "saves")[0]
    twin = make_llama().eval()
    twin.load_state_dict(new, strict=False)
    twin.save_pretrained(tmp_path / "twin")
    assert store.diff("run", tmp_path / "twin").same_weights

    run(store, "export", "run", tmp_path / "exported")
    exported, loading = AutoModelForCausalLM.from_pretrained(
        tmp_path / "exported", output_loading_info=True
    )
    assert not any(loading.values())
    assert torch.equal(exported(TOKENS).logits, twin(TOKENS).logits)

    changes = run(store, "diff", "run~1", "run", "--values")["tensors"]
    changes = {it["name"]: it for it in changes if not it.get("training_state")}
    assert changes.keys() == new.keys()
    for name, change in changes.items():
        a, b = (it[name].numpy().astype(np.float64).ravel() for it in (old, new))
        norm = np.linalg.norm
        assert change["changed_elements"] == np.count_nonzero(a != b)
        figures = [np.abs(b - a).max(), norm(b - a) / norm(a), a @ b / norm(a) / norm(b)]
        found = [change[key] for key in ("max_abs", "relative_l2", "cosine")]
        assert found == pytest.approx(figures, rel=1e-6)
