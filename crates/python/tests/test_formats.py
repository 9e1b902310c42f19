"""Files as torch, transformers and gguf write them."""

from pathlib import Path

import gguf
import numpy as np
import pytest
import torch

import shardstore


def write_gguf(path, tensors):
    writer = gguf.GGUFWriter(path, "llama")
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def room(store):
    return sum(path.stat().st_size for path in Path(store.location).rglob("*") if path.is_file())


def test_the_same_weights_in_another_format_cost_next_to_nothing(store, llama, tmp_path):
    model = llama(width=512, layers=4, vocabulary=4096).to(torch.bfloat16)
    model.save_pretrained(tmp_path / "safetensors")
    model.config.save_pretrained(tmp_path / "bin")
    torch.save(model.state_dict(), tmp_path / "bin/pytorch_model.bin")
    (tmp_path / "gguf").mkdir()
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 4)
    write_gguf(
        tmp_path / "gguf/model.gguf",
        {
            names.get_name(name, [".weight"]): (
                weight.detach().view(torch.uint8).numpy(),
                gguf.GGMLQuantizationType.BF16,
            )
            for name, weight in model.named_parameters()
        },
    )

    store.commit(tmp_path / "safetensors", "m")
    for name, file in [("bin", "pytorch_model.bin"), ("gguf", "model.gguf")]:
        before = room(store)
        report = store.commit(tmp_path / name, "m", tags=name)
        assert room(store) - before <= 0.003 * report.bytes
        store.checkout(report, tmp_path / "copy")
        assert (tmp_path / "copy" / file).read_bytes() == (tmp_path / name / file).read_bytes()

    assert store.diff("m~2", "m@bin").same_weights
    embedding = model.lm_head.weight
    assert torch.equal(store.open("m@bin", "pt").get_tensor("lm_head.weight"), embedding)
    assert torch.equal(store.open("m@gguf", "pt").get_tensor("token_embd.weight"), embedding)


def test_a_quantised_tensor_is_read_as_its_blocks(store, tmp_path):
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(np.random.default_rng(0).standard_normal((8, 64), np.float32), kind)
    write_gguf(tmp_path / "model.gguf", {"output.weight": (blocks, kind)})
    tensor = store.open(store.commit(tmp_path / "model.gguf", "m")).get_slice("output.weight")
    assert (tensor.get_dtype(), tensor.get_shape()) == ("Q8_0", [8, 64])
    assert np.array_equal(tensor[2:5], blocks[2:5])


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_is_never_run(store, tmp_path):
    torch.save({"a": {"b": torch.ones(3)}, "c": Touches(tmp_path / "ran")}, tmp_path / "last.ckpt")
    assert store.open(store.commit(tmp_path / "last.ckpt", "m")).get_tensor("a.b").sum() == 3
    assert not (tmp_path / "ran").exists()


def test_a_cut_off_torch_file_is_refused(store, tmp_path):
    path = tmp_path / "pytorch_model.bin"
    torch.save({"a": torch.ones(1000)}, path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(shardstore.BrokenModelError, match="pytorch_model"):
        store.commit(path, "m")
