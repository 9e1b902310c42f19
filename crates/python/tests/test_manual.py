"""The examples of docs/python.md run."""

import re
from pathlib import Path


def test_the_examples_run(saved, tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    for folder, step in zip(saved, (100, 200), strict=True):
        folder.rename(tmp_path / f"run/checkpoint-{step}")
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[3] / "docs/python.md").read_text()
    variables = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), variables)
    assert variables["rows"].shape == (16, 32)
    assert (tmp_path / "serving/config.json").read_bytes() == variables["config"]
