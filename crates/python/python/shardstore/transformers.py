"""Archives the checkpoints of a transformers Trainer as it saves them."""

import contextlib
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch.distributed
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from ._errors import NotFoundError
from ._reports import CommitReport, Finding
from ._store import Store, StrPath, _listed

__all__ = ["ShardstoreCallback"]

_logger = logging.getLogger("shardstore")
# The Trainer neither rotates nor pushes a folder whose name begins with an underscore.
_LINKS_PREFIX = "_shardstore-"


class ShardstoreCallback(TrainerCallback):
    """Commits each checkpoint as a revision of `model`, on rank 0 and in the background.

    The commit reads hard links to the files, so `save_total_limit` may delete the folder at any
    time. A commit that fails is logged at once and raised from `train()` at the next step, and its
    links are kept. `train()` returns only when every checkpoint is stored.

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
        self._meta, self._exclude = dict(meta or {}), _listed(exclude)
        self._background = ThreadPoolExecutor(1, "shardstore")
        self._pending: Future[None] | None = None
        self._pending_step = -1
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
        if not state.is_world_process_zero:
            return
        self.wait()
        # A bad name or store should stop the run now, and not at its first save.
        with contextlib.suppress(NotFoundError):
            self.store.log(self.model, limit=1)
        for left in _output(args).glob(f"{_LINKS_PREFIX}*/*"):
            _logger.warning("%s may not be stored; commit it with --each, then delete it", left)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if self._pending is not None and self._pending.done():
            self.wait()

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        # A second save of one step writes into the very files that are linked.
        if control.should_save and state.global_step == self._pending_step:
            self.wait()

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        # Every rank writes files of its own, and the Trainer does not wait for them.
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.barrier()
        if not state.is_world_process_zero:
            return
        # One at a time, so that a slow store holds back the run and does not fill the disk.
        self.wait()
        folder = _output(args) / f"{PREFIX_CHECKPOINT_DIR}-{state.global_step}"
        links = Path(tempfile.mkdtemp(prefix=_LINKS_PREFIX, dir=folder.parent)) / folder.name
        shutil.copytree(folder, links, copy_function=_link_or_copy)
        self._pending = self._background.submit(self._commit, links)
        self._pending_step = state.global_step

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self.wait()

    def _commit(self, links: Path) -> None:
        try:
            [report] = self.store.commit_each(
                [links], self.model, meta=self._meta, exclude=self._exclude
            )
        except BaseException as failure:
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
        shutil.rmtree(links.parent)


def _output(args: TrainingArguments) -> Path:
    return Path(args.output_dir or ".").absolute()


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        # Some network filesystems have no hard links.
        shutil.copy2(source, target)
