"""The suites. Each measures into samples, and makes its tables from samples alone."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..samples import Samples
from ..session import Session
from ..table import Table
from . import (
    bases,
    browsing,
    derived,
    distributed,
    follow,
    formats,
    hub,
    intervals,
    parity,
    peers,
    revisions,
    scale,
    threads,
    trainer,
)


class Suite(NamedTuple):
    group: str
    run: Callable[[Session], None]
    tables: Callable[[Samples], Iterable[Table]]


SUITES = {
    **{name: Suite("peers", peers.run, peers.tables) for name in peers.WORKLOADS},
    "bases": Suite("engine", bases.run, bases.tables),
    "parity": Suite("engine", parity.run, parity.tables),
    "threads": Suite("engine", threads.run, threads.tables),
    **{name: Suite("scale", scale.run, scale.tables) for name in scale.CASES},
    "many-revisions": Suite("scale", revisions.run, revisions.tables),
    "browsing": Suite("scale", browsing.run, browsing.tables),
    "hub": Suite("serving", hub.run, hub.tables),
    "trainer": Suite("training", trainer.run, trainer.tables),
    "intervals": Suite("training", intervals.run, intervals.tables),
    "formats": Suite("training", formats.run, formats.tables),
    "distributed": Suite("training", distributed.run, distributed.tables),
    **{name: Suite("live", follow.run, follow.tables) for name in follow.CASES},
    **{name: Suite("derived", derived.run, derived.tables) for name in derived.MODELS},
}
GROUPS = {
    group: [name for name, suite in SUITES.items() if suite.group == group]
    for group in dict.fromkeys(suite.group for suite in SUITES.values())
}
DEFAULT = ["peers", "engine", "scale"]
