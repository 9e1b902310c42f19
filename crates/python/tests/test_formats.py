"""Files as torch, transformers and gguf write them."""

import pickle
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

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


FIXTURES = Path(__file__).parents[2] / "formats/tests/fixtures/checkpoints"


@pytest.mark.parametrize(
    ("saved", "twin"), [("dcp-grid-4", "weights"), ("hf-columns-2", "weights"), ("zero3-3",) * 2]
)
def test_tensors_in_pieces_are_read_whole_or_by_rows(store, saved, twin):
    model = pickle.loads(pickle.dumps(store.open(store.commit(FIXTURES / saved, "m"), "pt")))
    for name, tensor in load_file(FIXTURES / f"twins/{twin}.safetensors").items():
        assert torch.equal(model.get_tensor(name), tensor)
        if tensor.dim():
            assert torch.equal(model.get_slice(name)[1:3], tensor[1:3])


def test_a_tensor_of_a_save_that_lost_a_rank_is_not_called_absent(store):
    report = store.commit(FIXTURES / "dcp-rows-2", "m", exclude="__1_0.distcp", allow_broken=True)
    with pytest.raises(shardstore.NotFoundError, match="that can be read, but it may be in"):
        store.open(report).get_tensor("embed_tokens.weight")


def test_a_name_as_the_file_has_it_still_reads(store):
    for file, wrapper in [("lightning.ckpt", "state_dict"), ("wrapped.pt", "model_state_dict")]:
        saved = torch.load(FIXTURES / "single" / file, weights_only=False)[wrapper]
        with store.open(store.commit(FIXTURES / "single" / file, wrapper), "pt") as model:
            assert not any(name.startswith(f"{wrapper}.") for name in model)
            assert f"{wrapper}.absent" not in model
            for name, tensor in saved.items():
                assert f"{wrapper}.{name}" in model
                assert torch.equal(model.get_tensor(f"{wrapper}.{name}"), tensor)


def test_one_ranks_file_opens_as_a_weight_set(store):
    [file] = FIXTURES.glob("zero2-2/*/mp_rank_00_model_states.pt")
    name = str(file.relative_to(FIXTURES / "zero2-2").with_suffix(""))
    model = store.open(store.commit(FIXTURES / "zero2-2", "m"), "pt", weight_set=name)
    assert "module.lm_head.weight" in model.keys()  # noqa: SIM118


def test_arrays_and_onnx_beside_a_model_do_not_hide_it(store, tmp_path):
    shutil.copytree(FIXTURES / "onnx-external", tmp_path / "model")
    np.save(tmp_path / "model/means.npy", np.ones(3))
    np.savez(tmp_path / "model/statistics.npz", counts=np.ones(3))
    save_file({"weight": torch.ones(2)}, tmp_path / "model/tagger.safetensors")
    with store.open(store.commit(tmp_path / "model", "m")) as model:
        assert len(model.weight_sets()) == 4
        assert model.keys() == ["weight"]
