"""The raw results, from which every table and the chart are made."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Self


@dataclass(frozen=True)
class Sample:
    """One run of one command."""

    suite: str
    tool: str
    action: str
    item: str
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    bytes: int = 0
    """The size of the files that went in or came out."""
    growth: int = 0
    """What a commit added to the whole store."""
    read_bytes: int = 0
    """What was read from a bucket and from files, where that is counted."""


class Samples(list[Sample]):
    @classmethod
    def load(cls, paths: Iterable[Path]) -> Self:
        return cls(Sample(**fields) for path in paths for fields in json.loads(path.read_text()))

    def save(self, path: Path) -> None:
        path.write_text(json.dumps([asdict(sample) for sample in self], indent=1))

    def where(self, **fields: str) -> Self:
        return type(self)(s for s in self if all(getattr(s, k) == v for k, v in fields.items()))

    def distinct(self, field: str) -> list[str]:
        return list(dict.fromkeys(getattr(sample, field) for sample in self))

    def by_item(self) -> list[Self]:
        return [self.where(item=item) for item in self.distinct("item")]

    @property
    def seconds(self) -> float:
        """The sum, over the items, of each one's median time."""
        return sum(median(sample.seconds for sample in runs) for runs in self.by_item())

    @property
    def cpu_seconds(self) -> float:
        return sum(median(sample.cpu_seconds for sample in runs) for runs in self.by_item())

    @property
    def peak_bytes(self) -> int:
        return max(sample.peak_bytes for sample in self)

    @property
    def bytes(self) -> int:
        return sum(runs[0].bytes for runs in self.by_item())

    @property
    def growth(self) -> int:
        return sum(runs[0].growth for runs in self.by_item())

    @property
    def share(self) -> float:
        return self.growth / self.bytes

    def after_first(self) -> Self:
        return type(self)(sample for sample in self if sample.item != self[0].item)
