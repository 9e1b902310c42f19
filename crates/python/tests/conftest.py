import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

import shardstore


@pytest.fixture
def store(tmp_path):
    return shardstore.Store(tmp_path / "store")


@pytest.fixture(scope="session")
def llama():
    """Makes a seeded model with a tied head."""

    def make(width=32, layers=2, vocabulary=128):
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

    return make


@pytest.fixture
def saved(tmp_path, llama):
    """Two sharded saves of one model, between which only the last norm changes."""
    model = llama()
    model.save_pretrained(tmp_path / "v1", max_shard_size="50KB")
    with torch.no_grad():
        model.model.norm.weight[:4] += 0.5
    model.save_pretrained(tmp_path / "v2", max_shard_size="50KB")
    return tmp_path / "v1", tmp_path / "v2"
