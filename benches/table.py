"""Markdown tables, and the way that figures are written in them."""

from dataclasses import dataclass, field


@dataclass
class Table:
    title: str
    header: list[str]
    note: str = ""
    rows: list[list[str]] = field(default_factory=list)

    def add(self, *cells: str) -> None:
        self.rows.append(list(cells))

    def __str__(self) -> str:
        rule = ["---"] + ["---:"] * (len(self.header) - 1)
        lines = "\n".join(f"| {' | '.join(row)} |" for row in [self.header, rule, *self.rows])
        return "\n\n".join(part for part in [f"### {self.title}", self.note, lines] if part)


def share(value: float) -> str:
    return f"{value:.3f}" if abs(value) >= 0.1 else f"{value:.4f}"


def seconds(value: float) -> str:
    return f"{value:.{3 if value < 0.1 else 2 if value < 10 else 1}f} s"


def size(count: float) -> str:
    return f"{count / 1e9:,.2f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def memory(count: float) -> str:
    return f"{count / 2**20:,.0f} MiB"


def at_most(value: float, limit: float | None, unit: str = "") -> str:
    """The cell that states a target, and says so if `value` misses it."""
    if limit is None:
        return ""
    return f"{limit:g}{unit}" + ("" if value <= limit else " **missed**")
