"""The files that the pages take for granted."""

import runpy
from contextlib import chdir
from pathlib import Path

import gguf
from safetensors.numpy import load_file
from transformers import AutoConfig

from .pages import ROOT


def make_sample(folder: Path) -> None:
    with chdir(folder):
        runpy.run_path(str(ROOT / "docs/sample_run.py"))
    quantise(folder / "run/checkpoint-300", folder / "model-Q8_0.gguf")


def quantise(checkpoint: Path, path: Path) -> None:
    """Writes a file that llama.cpp can run, in the layout of its converter."""
    config = AutoConfig.from_pretrained(checkpoint)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    types = [2, 3, 3] + [6] * 256
    tokens += [f"word{number}" for number in range(len(tokens), config.vocab_size)]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(256)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types(types + [1] * (len(tokens) - len(types)))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, values in sorted(load_file(checkpoint / "model.safetensors").items()):
        if "q_proj" in name or "k_proj" in name:
            halves = values.reshape(config.num_attention_heads, 2, -1, config.hidden_size)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        kind = gguf.GGMLQuantizationType["Q8_0" if values.ndim == 2 else "F32"]
        new_name = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(new_name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
