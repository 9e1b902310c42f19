"""Makes quantised, converted and merged files from published models, with the real tools."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gguf
from huggingface_hub import hf_hub_download

from . import corpus
from .process import BenchError

ROOT = Path(__file__).parent.parent
LLAMA_CPP = "llama.cpp=9222=cpu*"
TEXT = ROOT / "docs/design.md"
"""Any English will do, for the importance matrix and for training the adapter."""
LAYERS = 12
PURE = ["Q8_0", "Q4_0", "Q5_0"]
K_QUANTS = ["Q4_K_M", "Q6_K"]


def llama_cpp(tool: str, *arguments: str | Path) -> str:
    """Runs one of llama.cpp's tools, which are installed in the build cache if they are missing."""
    script = (
        '. scripts/env.sh && conda_environment llama.cpp "$0" && echo "$SHARDSTORE_BUILD_CACHE"'
    )
    found = subprocess.run(["bash", "-c", script, LLAMA_CPP], cwd=ROOT, stdout=subprocess.PIPE)
    if found.returncode != 0:
        raise corpus.UnavailableError("cannot install llama.cpp, which needs micromamba")
    path = Path(os.fsdecode(found.stdout.strip()), "llama.cpp/bin", tool)
    done = subprocess.run([path, *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise BenchError(f"{tool} exited with {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout


def file_in(folder: Path, name: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name


def load(folder: Path) -> dict[str, Any]:
    from safetensors.torch import load_file  # Here, as torch takes seconds to load.

    return load_file(folder / "model.safetensors")


def save(tensors: dict[str, Any], folder: Path) -> None:
    from safetensors.torch import save_file

    save_file(tensors, file_in(folder, "model.safetensors"), {"format": "pt"})


def crop(whole: Path, folder: Path) -> None:
    """SmolLM2's rows of 576 take no K type and no FP8 block, so they are cut to 512."""
    shutil.copytree(whole, folder, ignore=shutil.ignore_patterns("*.safetensors", "onnx"))
    config = json.loads((whole / "config.json").read_text())
    config |= {"hidden_size": 512, "num_attention_heads": 8, "num_key_value_heads": 2}
    config["num_hidden_layers"] = LAYERS
    (folder / "config.json").write_text(json.dumps(config))
    sizes = {576: 512, 192: 128}
    tensors = [
        (name, tensor)
        for name, tensor in load(whole).items()
        if "layers" not in name or int(name.split(".")[2]) < LAYERS
    ]
    save({k: t[tuple(slice(sizes.get(n, n)) for n in t.shape)].clone() for k, t in tensors}, folder)


def convert(source: Path, dtype: str, path: Path) -> None:
    """Lays a Llama or a GPT-2 out as llama.cpp's converter does, which conda-forge lacks."""
    config = json.loads((source / "config.json").read_text())
    llama = config["model_type"] == "llama"
    writer = gguf.GGUFWriter(path, "llama" if llama else "gpt2")
    layers = config["num_hidden_layers" if llama else "n_layer"]
    width = config["hidden_size" if llama else "n_embd"]
    heads = config["num_attention_heads" if llama else "n_head"]
    writer.add_block_count(layers)
    writer.add_context_length(1024)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(config.get("intermediate_size", 4 * width))
    writer.add_head_count(heads)
    if llama:
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])
    else:
        writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    vocabulary = json.loads((source / "vocab.json").read_text())
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm" if llama else "gpt-2")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([1] * len(vocabulary))
    writer.add_token_merges((source / "merges.txt").read_text().splitlines()[1:])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH["LLAMA" if llama else "GPT2"], layers)
    for name, tensor in load(source).items():
        renamed = names.get_name(name, (".weight", ".bias"))
        if renamed is None or name.endswith((".attn.bias", ".attn.masked_bias")):
            continue
        laid_out = tensor
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            halves = tensor.reshape(-1, 2, width // heads // 2, width)
            laid_out = halves.swapaxes(1, 2).reshape(tensor.shape)
        if name.endswith(("c_attn.weight", "c_proj.weight", "c_fc.weight")):
            laid_out = tensor.T
        kind = gguf.GGMLQuantizationType["F32" if tensor.ndim == 1 or "wpe" in name else dtype]
        data = gguf.quantize(laid_out.float().contiguous().numpy(), kind)
        writer.add_tensor(renamed, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_ggufs(folder: Path) -> None:
    def path(name: str) -> Path:
        return file_in(folder / name, f"{name}.gguf")

    for dtype in ["BF16", "F16"]:
        convert(folder / "source", dtype, path(dtype))
    importance = folder / "importance.dat"
    options = ["--output-format", "dat", "-c", "128", "-b", "128", "--chunks", "4", "--no-ppl"]
    llama_cpp("llama-imatrix", "-m", path("F16"), "-f", TEXT, "-o", importance, *options)
    for kind in PURE:
        llama_cpp("llama-quantize", "--pure", path("F16"), path(kind), kind)
    for kind in K_QUANTS:
        llama_cpp("llama-quantize", path("F16"), path(kind), kind)
        weighted = path(f"{kind}-imatrix")
        llama_cpp("llama-quantize", "--imatrix", importance, path("F16"), weighted, kind)


def write_fp8(folder: Path) -> None:
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    settings: Any = SimpleNamespace(quantization_config=FineGrainedFP8Config())
    quantiser: Any = Fp8Quantize
    tensors: dict[str, Any] = {}
    for name, tensor in load(folder / "source").items():
        is_linear = tensor.ndim == 2 and any(part in name for part in ["proj", "c_attn", "c_fc"])
        tensors |= quantiser(settings).convert({name: [tensor]}) if is_linear else {name: tensor}
    save(tensors, folder / "fp8")


def import_peft() -> Any:
    """Only this needs peft, so it is installed apart from the packages of the tests."""
    home = Path(os.environ.get("SHARDSTORE_BUILD_CACHE", sys.prefix), "peft-0.22.0")
    install = ["install", "-q", "--no-deps", "--target", str(home), "peft==0.22.0"]
    if not home.exists() and subprocess.run([sys.executable, "-m", "pip", *install]).returncode:
        raise corpus.UnavailableError("cannot install peft")
    sys.path.append(str(home))
    return __import__("peft")


def write_lora(folder: Path, transposed: bool) -> None:
    """Trains an adapter for a few steps, and merges it in the source's own dtype."""
    import torch
    import transformers

    peft, source = import_peft(), folder / "source"
    models: Any = transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    config = peft.LoraConfig(
        r=16, lora_alpha=24, target_modules="all-linear", fan_in_fan_out=transposed
    )
    tuned = peft.get_peft_model(models.from_pretrained(source, dtype=torch.float32), config)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(source)
    tokens = tokenizer(TEXT.read_text()[:2000], return_tensors="pt").input_ids
    optimiser = torch.optim.AdamW([p for p in tuned.parameters() if p.requires_grad], 1e-3)
    for batch in tokens[:, :192].split(48, 1):
        tuned(batch, labels=batch).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    tuned.save_pretrained(folder / "adapter")
    base = models.from_pretrained(source, dtype="auto")
    merged = peft.PeftModel.from_pretrained(base, folder / "adapter").merge_and_unload()
    merged.save_pretrained(folder / "merged")


def write_mean(folder: Path, other: str) -> None:
    first, second = load(folder / "source"), load(folder / other)
    save({name: (first[name] + tensor) / 2 for name, tensor in second.items()}, folder / "mean")


def write_llama(folder: Path) -> None:
    crop(corpus.download(corpus.INSTRUCT), folder / "source")
    crop(corpus.download(corpus.BASE), folder / "other")
    write_ggufs(folder)
    write_fp8(folder)
    write_lora(folder, transposed=False)
    write_mean(folder, "other")


def write_gpt2(folder: Path) -> None:
    whole, source = corpus.download("distilbert/distilgpt2"), folder / "source"
    names = ["config.json", "merges.txt", "model.safetensors", "tokenizer.json", "vocab.json"]
    for name in names:
        shutil.copyfile(whole / name, file_in(source, name))
    write_ggufs(folder)
    write_fp8(folder)
    write_lora(folder, transposed=True)
    write_mean(folder, "merged")


def write_onnx(folder: Path) -> None:
    for owner, name, target in [
        ("sentence-transformers", "model.safetensors", "source"),
        ("Xenova", "onnx/model.onnx", "onnx"),
    ]:
        try:
            found = hf_hub_download(f"{owner}/all-MiniLM-L6-v2", name)
        except Exception as error:  # As in `corpus.download`.
            raise corpus.UnavailableError(f"cannot download {owner}'s MiniLM: {error}") from error
        shutil.copyfile(found, file_in(folder / target, Path(name).name))
