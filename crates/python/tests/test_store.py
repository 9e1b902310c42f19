"""The operations of a store, and their errors."""

import json
import pickle
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import shardstore


def tree(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_wheel_needs_nothing_from_where_it_was_built():
    package = Path(shardstore.__file__).parent
    assert package.is_relative_to(sys.prefix)
    linked = subprocess.check_output(["ldd", *package.glob("*.so")], text=True)
    assert "not found" not in linked
    paths = re.findall(r"=> (\S+)", linked)
    assert [path for path in paths if not path.startswith((sys.prefix, "/lib", "/usr/lib"))] == []


def test_a_model_comes_back_exact_and_loads(store, saved, tmp_path, llama):
    report = store.commit(saved[0], "org/tiny")
    assert report.created
    assert report.bytes == sum(map(len, tree(saved[0]).values()))
    assert not store.commit(saved[0], "org/tiny").created

    assert store.checkout(report, tmp_path / "copy").written_bytes == report.bytes
    assert tree(tmp_path / "copy") == tree(saved[0])
    assert not store.checkout("org/tiny", tmp_path / "copy").changed
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "copy")
    assert torch.equal(loaded.lm_head.weight, llama().lm_head.weight)


def test_the_log_has_what_was_recorded(store, saved):
    first = store.commit(saved[0], "m", message="première", tags="v1", meta={"step": 5})
    second = store.commit(saved[1], "m", base=first)
    assert second.base == store.resolve("m@v1") == store.resolve("m@step=5")
    assert second.new_tensors == 1

    new, old = store.log("m")
    assert (str(new), str(old)) == (str(second), f"m@{first.revision}")
    assert (old.message, old.tags, old.meta) == ("première", ["v1"], {"step": "5"})
    assert abs(datetime.now(UTC) - new.time) < timedelta(minutes=5)
    assert store.log("m", limit=1) == [new]
    assert [entry.revision for entry in store.log("m", tensors="*embed*")] == [first.revision]
    assert [(it.model, it.revisions) for it in store.models()] == [("m", 2)]


def test_one_pattern_need_not_be_in_a_list(store, saved, tmp_path):
    assert store.commit(saved[0], "m", exclude="generation_*").left_out == [
        "generation_config.json"
    ]
    store.checkout("m", tmp_path / "copy", include="*.json", exclude=["*index*"])
    assert list(tree(tmp_path / "copy")) == ["config.json"]


def test_commit_each_goes_in_natural_order_and_can_run_again(store, saved, tmp_path):
    saved[0].rename(tmp_path / "step-5")
    saved[1].rename(tmp_path / "step-10")
    for created in (True, False):
        reports = store.commit_each(sorted(tmp_path.glob("step-*")), "m")
        assert [report.created for report in reports] == [created] * 2
    assert [entry.meta["step"] for entry in store.log("m")] == ["10", "5"]


def test_a_tag_moves_only_when_told_to(store, saved):
    first, second = store.commit(saved[0], "m", tags=["prod"]), store.commit(saved[1], "m")
    with pytest.raises(shardstore.ConflictError, match="force=True"):
        store.tag(second, "prod")
    with pytest.raises(shardstore.ConflictError, match="not the expected"):
        store.tag(second, "prod", expect="m")
    assert store.tag(second, "prod", expect=first).previous == first.revision
    assert store.tag("m~1", "prod", force=True).revision == first.revision
    assert store.untag("m", "prod").revision is None


def test_diff_compares_revisions_and_folders(store, saved):
    first = store.commit(saved[0], "m")
    assert store.diff(first, saved[0]).identical
    diff = store.diff("m", saved[1], values=True, expect_only="*.layers.*")
    assert (diff.same_weights, diff.unexpected) == (False, ["model.norm.weight"])
    [norm] = diff.tensors
    assert (norm.change, norm.from_, norm.new.shape) == ("modified", None, [32])
    assert (norm.changed_elements, norm.max_abs) == (4, 0.5)
    assert norm.relative_l2 == pytest.approx(32**-0.5)
    assert store.diff("m", str(saved[1]), tensors="*embed*").tensors == []


def test_verify_says_whether_a_folder_may_be_deleted(store, saved):
    store.commit(saved[0], "m")
    assert store.verify()
    assert store.verify("m", against=saved[0])
    report = store.verify("m", against=saved[1])
    assert not report
    assert [file.reason for file in report.not_stored] == ["different"]


def test_a_missing_shard_is_refused_with_the_findings(store, saved):
    next(saved[0].glob("model-00002-*")).unlink()
    with pytest.raises(shardstore.BrokenModelError, match="allow_broken=True") as raised:
        store.commit(saved[0], "m")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.code, copy.findings[0].code) == ("broken_model", "missing-shard")
    assert store.commit(saved[0], "m", allow_broken=True).findings == copy.findings


def test_errors_have_a_type_a_code_and_a_next_step(store, saved, tmp_path):
    with pytest.raises(shardstore.NotFoundError, match="first commit creates"):
        store.log("llama")
    store.commit(saved[0], "llama")
    with pytest.raises(LookupError, match="did you mean llama") as raised:
        store.checkout("lama", tmp_path / "copy")
    assert (raised.value.code, raised.value.suggestions) == ("unknown_model", ["llama"])
    with pytest.raises(shardstore.StorageError, match="absent"):
        store.commit(tmp_path / "absent", "llama")
    with pytest.raises(shardstore.InvalidArgumentError, match="a b"):
        store.commit(saved[0], "a b")
    with pytest.raises(ValueError, match="empty"):
        shardstore.Store("")

    mine = shutil.copytree(saved[0], tmp_path / "mine")
    (mine / "config.json").write_text(json.dumps({"edited": True}))
    with pytest.raises(shardstore.ConflictError, match=r"config\.json"):
        store.checkout("llama", mine)
    store.checkout("llama", mine, force=True)
    assert tree(mine) == tree(saved[0])


def test_the_default_store_is_the_commands(monkeypatch, tmp_path):
    monkeypatch.setenv("SHARDSTORE_STORE", str(tmp_path / "named"))
    assert shardstore.Store().location == str(tmp_path / "named")


def test_a_conversion_is_derived_unless_it_is_standalone(store):
    weight = np.random.default_rng(0).standard_normal((256, 512), dtype=np.float32)
    store.commit_tensors({"weight": weight}, "source")
    derived = store.commit_tensors({"matrix": weight.T.astype(np.float16)}, "half")
    assert derived.derived_bytes == weight.size * 2
    assert derived.stored_bytes < derived.bytes / 20
    alone = store.commit_tensors({"matrix": weight.T.astype(np.float16)}, "half", standalone=True)
    assert alone.derived_bytes == 0
    assert alone.stored_bytes > alone.bytes / 2
