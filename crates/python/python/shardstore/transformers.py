"""Archives the checkpoints of a transformers Trainer as it saves them."""

import contextlib
import logging
import os
import shutil
import tempfile
import traceback
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import torch.distributed
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from ._arguments import StrPath, listed
from ._errors import NotFoundError, ShardstoreError
from ._reports import CommitReport, Finding
from ._store import Store

__all__ = ["ShardstoreCallback"]

_logger = logging.getLogger("shardstore")
# The Trainer neither rotates nor pushes a folder whose name begins with an underscore.
_LINKS_PREFIX = "_shardstore-"
# The Trainer puts this file in a checkpoint while it saves on pre-emption.
_INCOMPLETE = "checkpoint-is-incomplete.txt"
_POLL_SECONDS = 0.5


class ShardstoreCallback(TrainerCallback):
    """Commits each checkpoint as a revision of `model`, on rank 0 and in the background.

    The commit reads hard links to the files, so `save_total_limit` may delete the folder at any
    time. `train()` returns only when every checkpoint is stored, including one that
    `enable_jit_checkpoint` saved. Add the callback on every rank.

    If a commit fails, that is logged at once and its links are kept. `train()` raises the failure
    at the next step. With several ranks, it raises on all of them at the next save.

    `meta` is recorded with each revision, beside `step` and `source_time`. `exclude` takes glob
    patterns of files to leave out.
    """

    def __init__(
        self,
        model: str,
        store: Store | StrPath | None = None,
        *,
        meta: Mapping[str, object] | None = None,
        exclude: str | Iterable[str] = (),
    ) -> None:
        self.model = model
        self.store = store if isinstance(store, Store) else Store(store)
        self.reports: list[CommitReport] = []
        """One for each checkpoint that is stored, on rank 0."""
        self._meta, self._exclude = dict(meta or {}), listed(exclude)
        self._background = ThreadPoolExecutor(1, "shardstore")
        self._pending: Future[None] | None = None
        self._saved_step = -1
        self._seen: dict[Path, int | None] = {}
        self._overwritten: list[Path] = []
        self._warned: set[Finding] = set()

    def wait(self) -> None:
        """Waits for the commit under way, and raises its failure."""
        if self._pending is not None:
            failure = self._pending.exception()
            self._pending = None
            if failure is not None:
                raise failure

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        _on_rank_zero(state, lambda: self._begin(_output(args)))

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        # If one rank of several raised here, the others would wait for it.
        if self._pending is not None and self._pending.done() and not _has_ranks():
            self.wait()

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        # A save on pre-emption stops the run, and no callback is told of it.
        if control.should_training_stop and getattr(args, "enable_jit_checkpoint", False):
            _wait_for_ranks()
            _on_rank_zero(state, lambda: self._archive_unseen(_output(args)))
            self._saved_step = state.global_step
        # A second save of one step writes into the very files that are linked.
        if control.should_save and state.global_step == self._saved_step:
            _on_rank_zero(state, self.wait)

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        # Every rank writes files of its own, and the Trainer does not wait for them.
        _wait_for_ranks()
        folder = _output(args) / f"{PREFIX_CHECKPOINT_DIR}-{state.global_step}"
        _on_rank_zero(state, lambda: self._archive(folder))
        self._saved_step = state.global_step

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        _on_rank_zero(state, self.wait)

    def _begin(self, output: Path) -> None:
        self.wait()
        # A bad name or store should stop the run now, and not at its first save.
        with contextlib.suppress(NotFoundError):
            self.store.log(self.model, limit=1)
        for left in output.glob(f"{_LINKS_PREFIX}*/*"):
            _logger.warning("%s may not be stored; commit it with --each, then delete it", left)
        self._seen = _checkpoints(output)

    def _archive_unseen(self, output: Path) -> None:
        for folder, saved in _checkpoints(output).items():
            if saved is not None and saved != self._seen.get(folder):
                self._archive(folder)

    def _archive(self, folder: Path) -> None:
        # One at a time, so that a slow store holds back the run and does not fill the disk.
        self.wait()
        self._seen[folder] = _time_of_save(folder)
        links = Path(tempfile.mkdtemp(prefix=_LINKS_PREFIX, dir=folder.parent)) / folder.name
        shutil.copytree(folder, links, copy_function=_link_or_copy)
        self._pending = self._background.submit(self._commit, folder, links)

    def _commit(self, folder: Path, links: Path) -> None:
        try:
            [report] = self.store.commit_each(
                [links], self.model, meta=self._meta, exclude=self._exclude
            )
        except BaseException as failure:
            if (folder / _INCOMPLETE).exists() or (
                _time_of_save(folder) not in (None, self._seen[folder])
            ):
                # A save on pre-emption wrote into the linked files. It is stored next.
                self._overwritten.append(links)
                return
            kept = f"{links.name} is not stored. Its files are kept in {links}"
            failure.add_note(kept)
            _logger.error("%s: %s", kept, failure)
            raise
        self.reports.append(report)
        for finding in report.findings:
            if finding.severity == "warning" and finding not in self._warned:
                self._warned.add(finding)
                _logger.warning("%s: %s", Path(links.name, finding.path), finding.message)
        _logger.info("stored %s as %s in %d bytes", links.name, report, report.stored_bytes)
        for stored in [links, *(it for it in self._overwritten if it.name == links.name)]:
            shutil.rmtree(stored.parent, ignore_errors=True)


def _has_ranks() -> bool:
    distributed = torch.distributed
    return distributed.is_available() and distributed.is_initialized()


def _wait_for_ranks() -> None:
    if _has_ranks():
        torch.distributed.barrier()


def _on_rank_zero(state: TrainerState, work: Callable[[], None]) -> None:
    """Every rank waits for `work`, and raises if it fails.

    Rank 0 keeps broadcasting that it is still busy, so that no collective times out.
    """
    if not _has_ranks():
        if state.is_world_process_zero:
            work()
        return
    helper = ThreadPoolExecutor(1, "shardstore")
    task = helper.submit(work) if torch.distributed.get_rank() == 0 else None
    helper.shutdown(wait=False)
    # `None` while it is busy, and then the failure's text, if any.
    news: list[str | None] = [None]
    while news[0] is None:
        if task is not None and wait([task], _POLL_SECONDS).done:
            news = [_describe(task.exception())]
        torch.distributed.broadcast_object_list(news, src=0)
    if task is not None:
        task.result()
    elif news[0]:
        raise ShardstoreError(f"rank 0 failed: {news[0]}", "rank_failed")


def _describe(failure: BaseException | None) -> str:
    return "" if failure is None else "".join(traceback.format_exception_only(failure)).strip()


def _checkpoints(output: Path) -> dict[Path, int | None]:
    return {it: _time_of_save(it) for it in output.glob(f"{PREFIX_CHECKPOINT_DIR}-*")}


def _time_of_save(folder: Path) -> int | None:
    """`None` unless the save is complete."""
    try:
        written = (folder / TRAINER_STATE_NAME).stat().st_mtime_ns
    except OSError:
        return None
    return None if (folder / _INCOMPLETE).exists() else written


def _output(args: TrainingArguments) -> Path:
    return Path(args.output_dir or ".").absolute()


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        # Some network filesystems have no hard links.
        shutil.copy2(source, target)
