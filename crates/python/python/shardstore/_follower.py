"""Keeps tensors in memory up to date with a tag."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from . import _native
from ._arguments import Duration, Revision, duration_of
from ._errors import PartlyUpdatedError
from ._live_tensors import LiveTensor, Slices, live_tensors
from ._reports import RevisionRef, UpdateReport, build, parse


class Follower:
    """Updates tensors in place, and fetches only what changed. See `Store.follow`.

    It holds no lock, and writes no model to disk.
    """

    def __init__(
        self,
        store: Callable[[], _native.Store],
        selector: str,
        tensors: Mapping[str, Any],
        slices: Slices,
        options: tuple[str | None, int | None],
    ) -> None:
        self._store, self._selector, self._slices, self._options = store, selector, slices, options
        self.tensors = tensors
        """The mapping that is followed. Each update reads it again."""
        self._opened = self._open(live_tensors(tensors, slices))
        self._lock = threading.Lock()
        self._unreported: set[str] = set()
        held, model = self._opened.revision(), selector.partition("@")[0].partition("~")[0]
        self.revision = None if held is None else RevisionRef(model, held)
        """The revision that the tensors were last seen to hold, or `None` if it is not known."""
        self.is_mixed = False
        """Whether an update that raised may have left them a mix of revisions."""

    def wait(
        self, timeout: Duration | None = None, *, interval: Duration = 0.25
    ) -> RevisionRef | None:
        """Blocks until the tag names a revision that the tensors do not hold, and returns it.

        It polls every `interval` seconds, and returns `None` if `timeout` passes first.
        """
        held = None if self.revision is None else self.revision.revision
        is_endless = timeout is None or timeout == float("inf")
        limit = None if timeout is None or is_endless else duration_of("timeout", timeout)
        moved = self._store().wait(self._selector, held, limit, duration_of("interval", interval))
        return build(RevisionRef, json.loads(moved))

    def update(self, revision: Revision | None = None) -> UpdateReport:
        """Brings the tensors to the tag's revision, whatever they hold, and says which changed.

        With `revision`, it uses that one instead. Pass it if several ranks hold parts of one model,
        because the tag may move between their updates.

        Nothing else may write to the tensors during the call. They keep their old values until the
        new ones are verified, so an error leaves them unchanged, unless it is a
        `PartlyUpdatedError`. After Ctrl-C, check `is_mixed`.
        """
        selector = None if revision is None else str(revision)
        with self._lock:
            tensors = live_tensors(self.tensors, self._slices)
            if self._opened.is_inherited():
                self._opened = self._open(tensors)
            before, was_mixed = self.revision, self.is_mixed
            self.revision, self.is_mixed = None, True
            try:
                text = self._opened.update(tensors, [it.memory for it in tensors], selector)
            except BaseException as error:
                if not was_mixed and not self._opened.has_written():
                    self.revision, self.is_mixed = before, False
                elif isinstance(error, Exception) and not isinstance(error, PartlyUpdatedError):
                    raise _partly_updated(error) from error
                raise
            report = parse(UpdateReport, text)
            self._unreported.update(report.changed)
            try:
                for tensor in tensors:
                    if tensor.name in self._unreported:
                        tensor.write_back()
            except Exception as error:
                raise _partly_updated(error) from error
            report = replace(report, changed=sorted(self._unreported))
            self.revision, self.is_mixed = RevisionRef(report.model, report.revision), False
            self._unreported.clear()
            return report

    def __repr__(self) -> str:
        return f"<shardstore.Follower of {self._selector}>"

    def _open(self, tensors: list[LiveTensor]) -> _native.Follower:
        memory = [it.memory for it in tensors]
        return self._store().follow(self._selector, tensors, memory, *self._options)


def _partly_updated(cause: Exception) -> PartlyUpdatedError:
    message = f"the tensors may be a mix of revisions until an update() succeeds: {cause}"
    return PartlyUpdatedError(message, "partly_updated")
