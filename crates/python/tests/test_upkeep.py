"""Push and pull, retention, check and export."""

from datetime import timedelta

import pytest
import torch
from transformers import LlamaForCausalLM

import shardstore


def commit_steps(store, count):
    def commit(step):
        return store.commit_tensors({"w": torch.full([4096], step)}, "m", meta={"step": step})

    return [commit(step) for step in range(count)]


def test_push_and_pull_copy_what_is_missing(store, bucket, tmp_path):
    steps = commit_steps(store, 3)
    store.tag(steps[2], "prod")
    pushed = store.push("m@prod", bucket)
    assert (pushed.copied, pushed.tags) == ([steps[2].revision], ["prod"])
    assert store.push("m", bucket.location, all=True).present == 1

    other = shardstore.Store(tmp_path / "other")
    assert other.pull(bucket, "m", all=True).revisions == 3
    assert other.resolve("m@prod").revision == steps[2].revision
    bucket.tag(steps[1], "prod", force=True)
    assert other.pull(bucket, "m@prod").moved_tags == ["prod"]
    assert store.push("m@prod", bucket).tags_ahead == ["prod"]
    assert other.verify()


def test_a_tag_that_stays_behind_raises(store, tmp_path):
    other = shardstore.Store(tmp_path / "other")
    for number, each in enumerate([store, other]):
        each.commit_tensors({"w": torch.full([4], number)}, "m", tags="prod")
    with pytest.raises(shardstore.ConflictError, match="keeps its own m@prod"):
        other.pull(tmp_path / "store", "m@prod")
    assert len(other.log("m")) == 2


def test_forget_marks_and_gc_frees(store):
    steps = commit_steps(store, 6)

    def would_forget(**rules):
        return [it.revision for it in store.forget("m", dry_run=True, **rules).forgotten]

    assert would_forget(keep_every=2) == [steps[1].revision, steps[3].revision]
    assert would_forget(keep_within="1h") == would_forget(keep_within=timedelta(days=1)) == []
    assert store.forget(steps[0]).kept == 5
    assert list(map(str, store.unforget("m"))) == [str(steps[0])]
    assert len(store.forget("m", keep_last=2).forgotten) == 4
    assert store.gc(dry_run=True).dry_run
    report = store.gc(thorough=True, max_time="1h")
    assert (report.stopped_early, report.damaged) == (False, [])
    assert report.removed_revisions == 4
    assert report.freed_bytes > 0
    assert len(store.log("m")) == 2
    assert store.verify()


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ("m", {}, "say which ones to keep"),
        (["m", "n"], {"keep_last": 1}, "one model at a time"),
        ("m", {"keep_last": -1}, "not negative"),
        ("m", {"keep_within": "soon"}, "90min"),
        ("m~1", {"files": "*.pt", "training_state": True}, "either"),
    ],
)
def test_forget_refuses_what_is_unclear(store, names, options, message):
    commit_steps(store, 2)
    with pytest.raises(shardstore.InvalidArgumentError, match=message):
        store.forget(names, **options)


def test_check_reports_a_missing_shard(store, saved):
    report = shardstore.check(saved[0], deep=True)
    assert report
    assert report.contents_read
    assert report.weight_sets[0].tensors == report.tensors
    next(saved[0].glob("model-00001*")).unlink()
    report = store.check(saved[0])
    assert not report
    assert report.findings[0].severity == "error"


def test_an_export_loads(store, saved, tmp_path):
    report = store.export(store.commit(saved[0], "m"), tmp_path / "out", max_shard_size="30KB")
    assert len(report.weight_sets[0].files) > 2
    assert report.weight_sets[0].from_ == "model"
    found, expected = (LlamaForCausalLM.from_pretrained(it) for it in (tmp_path / "out", saved[0]))
    assert all(map(torch.equal, found.parameters(), expected.parameters()))
    with pytest.raises(shardstore.InvalidArgumentError, match="5GB"):
        store.export("m", tmp_path / "again", max_shard_size="large")
