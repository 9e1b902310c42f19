"""Draws the comparison with the peers."""

from collections.abc import Callable
from pathlib import Path

from . import table
from .samples import Samples
from .suites import peers
from .tools import COMPARED, EVERY_TOOL

COLOURS = dict(
    zip(EVERY_TOOL, ["#d1495b", "#00798c", "#66a182", "#edae49", "#b0b7bd"], strict=True)
)
Panel = tuple[str, list[str], Callable[[Samples], float], Callable[[float], str]]


def commit_seconds(runs: Samples) -> float:
    later = runs.where(action="commit").after_first()
    return later.seconds / len(later.distinct("item"))


def draw(samples: Samples, path: Path) -> None:
    # Imported here, as it takes longer to load than `--help` should.
    import matplotlib
    from matplotlib.figure import Figure

    panels: list[Panel] = [
        ("Bytes stored per byte of a later revision", COMPARED, peers.growth, table.share),
        ("Commit of a later revision", EVERY_TOOL, commit_seconds, table.seconds),
        ("Checkout", EVERY_TOOL, peers.checkout_seconds, table.seconds),
    ]
    compared = Samples(s for name in peers.WORKLOADS for s in peers.compared(samples, name))
    labels = [it if it.startswith("finetune") else f"{it}\n(simulated)" for it in peers.WORKLOADS]
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    for column, (title, tools, measure, written) in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), column)
        for place, tool in enumerate(tools):
            values = [measure(compared.where(suite=name, tool=tool)) for name in peers.WORKLOADS]
            rows = [row + (place - 2) / 6 for row in range(len(values))]
            bars = axes.barh(rows, values, 1 / 6, color=COLOURS[tool], label=tool)
            axes.bar_label(bars, [written(value) for value in values], padding=2, fontsize=8)
        axes.set_title(title, fontsize=10, loc="left")
        axes.set_yticks(range(len(labels)), labels)
        axes.tick_params(left=False, labelleft=column == 1)
        axes.set_ylim(len(peers.WORKLOADS) - 0.5, -0.5)
        axes.set_xticks([])
        axes.margins(x=0.15)
        for side in ("top", "right", "bottom"):
            axes.spines[side].set_visible(False)
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
    )
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "shardstore"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
