"""The examples of the manual run."""

import re
from pathlib import Path
from types import SimpleNamespace

import torch


def run_examples(name):
    page, variables = (Path(__file__).parents[3] / "docs" / name).read_text(), {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), variables)
    return variables


def test_the_examples_run(saved, tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    for folder, step in zip(saved, (100, 200), strict=True):
        folder.rename(tmp_path / f"run/checkpoint-{step}")
    monkeypatch.chdir(tmp_path)
    variables = run_examples("python.md")
    assert variables["rows"].shape == (16, 32)
    assert (tmp_path / "serving/config.json").read_bytes() == variables["config"]


def test_the_examples_of_live_weights_run(saved, tmp_path, monkeypatch):
    saved[0].rename(tmp_path / "start")
    monkeypatch.chdir(tmp_path)
    variables = run_examples("live.md")
    trained, loaded = variables["trained"].state_dict(), {}
    assert torch.equal(variables["served"].model.norm.weight, trained["model.norm.weight"])

    trained["model.norm.weight"][9] += 1
    variables["publisher"].publish(trained)
    variables["sync"](variables["follower"], SimpleNamespace(load_weights=loaded.update))
    assert list(loaded) == ["model.norm.weight"]
    assert torch.equal(loaded["model.norm.weight"], trained["model.norm.weight"])
