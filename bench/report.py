"""The table and the plot."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from experiments import Figure, Row


@dataclass
class Results:
    tools: list[str]
    figures: dict[Row, dict[str, list[Figure]]] = field(default_factory=dict)

    def add(self, tool: str, figure: Figure) -> None:
        self.figures.setdefault(figure.row, {}).setdefault(tool, []).append(figure)

    def values(self, row: Row, tool: str) -> list[float]:
        return [figure.value for figure in self.figures[row].get(tool, [])]

    def baselines(self, row: Row) -> list[float]:
        return [one.baseline for one in self.figures[row].get(self.tools[0], []) if one.baseline]

    def seconds(self, row: Row) -> list[float]:
        """The times behind our ratios."""
        share = 0.01 if row.unit == "percent" else 1
        ours = self.figures[row].get(self.tools[0], [])
        return [one.value * share * one.baseline for one in ours if one.baseline]


def amount(value: float, unit: str) -> str:
    if unit == "count":
        return f"{value:g}"
    if unit == "ratio":
        return f"{value:.2f}"
    return f"{value:.1f}%" if unit == "percent" else f"{value:.1f} {unit}"


def duration(seconds: float) -> str:
    for unit, length in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def table(results: Results) -> str:
    ours, *peers = results.tools
    lines = [["", "Baseline", "Time", ours, "Range", "Target", *peers]]
    lines.append(["---"] * len(lines[0]))
    for row in results.figures:
        medians = [
            amount(median(values), row.unit) if (values := results.values(row, tool)) else ""
            for tool in results.tools
        ]
        values = results.values(row, ours)
        spread = f"{min(values):.2f} to {max(values):.2f}" if len(set(values)) > 1 else ""
        target = amount(row.target, row.unit) if row.target else ""
        if row.target and values and median(values) > row.target:
            target += ", missed"
        times = [
            duration(median(seconds)) if seconds else ""
            for seconds in (results.baselines(row), results.seconds(row))
        ]
        lines.append([row.name, *times, f"**{medians[0]}**", spread, target, *medians[1:]])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(results: Results, title: str, path: Path) -> None:
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    rows = [row for row in results.figures if row.name.startswith(("Evict", "Restart"))]
    rows = sorted((row for row in rows if row.unit == "ratio"), key=lambda row: row.name[0])
    longest, thickness = 3, 0.8 / len(results.tools)
    colours = ["#0072b2", "#bbbbbb", "#e69f00", "#009e73"]
    figure, axes = pyplot.subplots(figsize=(8, 1.5 + len(rows) * (0.2 + 0.13 * len(results.tools))))
    for number, tool in enumerate(results.tools):
        measured = {
            at: median(v) for at, row in enumerate(rows) if (v := results.values(row, tool))
        }
        bars = axes.barh(
            [at - 0.4 + (number + 0.5) * thickness for at in measured],
            [min(value, longest) for value in measured.values()],
            thickness,
            color=colours[number],
            label=tool,
        )
        axes.bar_label(bars, [f"{value:.2f}" for value in measured.values()], padding=2, size=8)
    axes.axvline(1, color="black", linewidth=0.8, label="plain I/O")
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.invert_yaxis()
    axes.set_xlabel(f"Time relative to plain I/O; shorter is better; bars stop at {longest}")
    axes.set_title(title, size=10)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, bbox_inches="tight", dpi=100)
