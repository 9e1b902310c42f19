"""Tensors read straight from the store."""

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

import shardstore

DTYPES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
    complex64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"""


@pytest.fixture
def commit(store, tmp_path):
    def commit(tensors):
        save_file(tensors, tmp_path / "model.safetensors")
        return store.commit(tmp_path / "model.safetensors", "m")

    torch.manual_seed(0)
    return commit


def test_every_tensor_of_a_sharded_model_equals_safetensors(store, saved):
    expected = {}
    for shard in saved[0].glob("*.safetensors"):
        with safe_open(shard, "pt") as file:
            expected |= {name: file.get_tensor(name) for name in list(file.keys())}
    store.commit(saved[0], "m")
    with store.open("m", "pt") as model:
        assert model.keys() == sorted(expected)
        assert all(torch.equal(model.get_tensor(name), expected[name]) for name in model)
        assert model.read_file("config.json") == (saved[0] / "config.json").read_bytes()
        assert model.files() == sorted(path.name for path in saved[0].iterdir())
    with pytest.raises(ValueError, match="closed"):
        model.get_tensor("model.norm.weight")


def test_every_dtype_keeps_its_bits(store, commit):
    noise = {
        name: torch.randint(2 if name == "bool" else 256, (3, 16)).byte() for name in DTYPES.split()
    }
    commit({name: bits.view(getattr(torch, name)) for name, bits in noise.items()})
    as_torch, as_numpy = store.open("m", "pt"), store.open("m")
    for name, bits in noise.items():
        tensor, array = as_torch.get_tensor(name), as_numpy.get_tensor(name)
        assert (tensor.dtype, array.dtype.name) == (getattr(torch, name), name)
        assert torch.equal(tensor.view(torch.uint8), bits)
        assert np.array_equal(array.view(np.uint8), bits.numpy())
        assert array.flags.writeable
    assert as_numpy.get_tensor("bfloat16").dtype == ml_dtypes.bfloat16


@pytest.mark.parametrize("framework", ["np", "pt"])
def test_slices_equal_those_of_the_whole_tensor(store, commit, framework):
    tensors = {
        "big": torch.randn(700, 30, 40),
        "scalar": torch.tensor(1.5),
        "none": torch.ones(0, 3),
    }
    commit(tensors)
    model, s = store.open("m", framework), np.s_
    big = model.get_slice("big")
    assert (big.get_shape(), big.get_dtype()) == ([700, 30, 40], "F32")
    indices = [
        0,
        -1,
        np.int64(699),
        s[:],
        s[100:450],
        s[-5:],
        s[650:9000],
        s[5:5],
        s[9:3],
        s[3:600:7],
    ]
    indices += [s[10:20, 2:5], s[4, :, 1], s[..., 3], s[:, 1], s[None, 2], s[2, ..., None], ()]
    for index in indices + ([s[::-3], s[500:20:-7]] if framework == "np" else []):
        assert np.array_equal(big[index], tensors["big"].numpy()[index]), index
    for name in ("scalar", "none"):
        assert np.array_equal(model.get_tensor(name), tensors[name])
    assert model.get_slice("none")[:5].shape == (0, 3)
    with pytest.raises(IndexError, match="700 rows"):
        big[700]


def test_a_wrong_name_or_option_is_explained(store, commit):
    commit({"norm.weight": torch.ones(3)})
    with pytest.raises(shardstore.NotFoundError, match=r"did you mean norm\.weight"):
        store.open("m").get_tensor("norm.weights")
    with pytest.raises(shardstore.NotFoundError, match="did you mean model"):
        store.open("m", weight_set="optimizer")
    with pytest.raises(ValueError, match='"np" or "pt"'):
        store.open("m", "jax")
    assert store.open("m", "pt", "meta").get_tensor("norm.weight").is_meta


def test_one_of_several_models_has_to_be_named(store, tmp_path):
    for part in ("unet", "vae"):
        (tmp_path / "pipeline" / part).mkdir(parents=True)
        save_file({part: torch.ones(2)}, tmp_path / "pipeline" / part / "model.safetensors")
    store.commit(tmp_path / "pipeline", "m")
    with pytest.raises(ValueError, match="unet/model or vae/model"):
        store.open("m").keys()
    assert store.open("m", weight_set="vae/model").keys() == ["vae"]


def test_a_read_decodes_only_its_own_chunks_and_their_bases(store, commit, tmp_path):
    """Each commit changes one thing, so that its packs hold that alone. Then packs are zeroed."""
    packs = []

    def commit_noting_packs(tensors):
        report = commit(tensors)
        found = set((tmp_path / "store/packs").glob("*/*")).difference(*packs)
        packs.append(found)
        return report

    def zero_chunks_of(number):
        pack = max(packs[number], key=lambda path: path.stat().st_size)
        pack.chmod(0o600)
        pack.write_bytes(bytes(pack.stat().st_size))

    def drifted(tensor, rows=slice(None)):
        tensor = tensor.clone()
        tensor[rows] += 1e-3 * torch.randn_like(tensor[rows])
        return tensor

    base, other = torch.randn(4096, 512), torch.randn(1024, 512)
    stepped = drifted(base)
    wanted = drifted(stepped, slice(4000, None))
    commit_noting_packs({"wanted": base})
    assert commit_noting_packs({"wanted": stepped}).delta_bytes == base.nbytes
    commit_noting_packs({"wanted": stepped, "other": other})
    commit_noting_packs({"wanted": wanted, "other": other})

    zero_chunks_of(2)
    assert torch.equal(store.open("m", "pt").get_tensor("wanted"), wanted)
    # A read that had touched the other tensor would have left a note of the damage.
    assert not list((tmp_path / "store").glob("damage/*"))
    with pytest.raises(shardstore.DamagedError, match="other"):
        store.open("m").get_tensor("other")
    assert list((tmp_path / "store").glob("damage/*"))

    zero_chunks_of(3)
    rows = store.open("m", "pt").get_slice("wanted")
    assert torch.equal(rows[100:2000], wanted[100:2000])
    with pytest.raises(shardstore.DamagedError):
        rows[4095]

    zero_chunks_of(0)
    with pytest.raises(shardstore.DamagedError):
        store.open("m").get_slice("wanted")[100:2000]
    assert {damage.tensor for damage in store.verify("m").damaged} >= {"wanted", "other"}
