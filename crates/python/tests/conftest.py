import os
import uuid

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

import shardstore


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SHARDSTORE_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def store(tmp_path):
    return shardstore.Store(tmp_path / "store")


@pytest.fixture
def bucket(monkeypatch):
    """A store on the SeaweedFS server of scripts/with-s3."""
    if "SHARDSTORE_TEST_S3" not in os.environ:
        pytest.skip("SeaweedFS needs micromamba on the PATH")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", os.environ["SHARDSTORE_TEST_S3"])
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "writer-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "writer-secret")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return shardstore.Store(f"s3://test/{uuid.uuid4().hex}")


def make_llama(width=32, layers=2, vocabulary=128):
    """Makes a seeded model with a tied head."""
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=2,
        attention_dropout=0.1,
        tie_word_embeddings=True,
    )
    return LlamaForCausalLM(config)


@pytest.fixture(scope="session")
def llama():
    return make_llama


@pytest.fixture
def saved(tmp_path, llama):
    """Two sharded saves of one model, between which only the last norm changes."""
    model = llama()
    model.save_pretrained(tmp_path / "v1", max_shard_size="50KB")
    with torch.no_grad():
        model.model.norm.weight[:4] += 0.5
    model.save_pretrained(tmp_path / "v2", max_shard_size="50KB")
    return tmp_path / "v1", tmp_path / "v2"
