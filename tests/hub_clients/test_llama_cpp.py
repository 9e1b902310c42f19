"""llama.cpp's `-hf` finds, downloads and runs a committed GGUF."""

import os
from pathlib import Path

import gguf
import numpy
import pytest

WIDTH = 32


def save_llama(path):
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(256)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types([2, 3, 3] + [6] * 256)
    shapes = {"token_embd": (len(tokens), WIDTH), "output": (len(tokens), WIDTH)}
    shapes |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], (WIDTH,))
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    shapes |= {f"blk.0.{name}": (WIDTH, WIDTH) for name in matrices}
    generator = numpy.random.default_rng(1)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", generator.standard_normal(shape, numpy.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.skipif("LLAMA_CPP_BIN" not in os.environ, reason="llama.cpp is not installed")
def test_it_downloads_the_model_and_generates_with_it(hub, store, tmp_path):
    path, cache = tmp_path / "tiny-F32.gguf", tmp_path / "cache"
    save_llama(path)
    store.run("commit", path, "team/tiny-GGUF")
    program = Path(os.environ["LLAMA_CPP_BIN"], "llama-completion")
    flags = ["-hf", "team/tiny-GGUF:F32", "-p", "hi", "-n", "12", "-t", "1", "-no-cnv"]
    hub.run(program, *flags, MODEL_ENDPOINT=hub.url, LLAMA_CACHE=cache, HF_TOKEN=hub.read_token)
    assert next(cache.rglob("*.gguf")).read_bytes() == path.read_bytes()
