"""Collecting the figures of a run, and writing them as Markdown tables and a chart."""

import operator
from collections import defaultdict
from dataclasses import dataclass, field
from html import escape
from statistics import median

from meter import Drain

COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}

# The chart's measurements are in pixels.
BAR_LEFT = 220
MAX_BAR_WIDTH = 420
ROW_HEIGHT = 28


def format_number(value: float) -> str:
    """Rounds to three significant digits, as in `0.853` or `57,600`."""
    rounded = f"{value:.3g}"
    return f"{float(rounded):,.0f}" if value >= 100 else rounded


def format_median_and_range(values: list[float]) -> str:
    middle = format_number(median(values))
    if len(values) == 1:
        return middle
    return f"{middle} ({format_number(min(values))} to {format_number(max(values))})"


def format_table(header: list[str], rows: list[list[str]]) -> str:
    """Returns a Markdown table, or an empty string if there are no rows."""
    if not rows:
        return ""
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


@dataclass
class Target:
    """One of the project's internal targets, and the value that was measured for it."""

    name: str
    measured: float
    comparison: str
    bound: float

    def row(self) -> list[str]:
        is_met = COMPARISONS[self.comparison](self.measured, self.bound)
        verdict = "met" if is_met else "**missed**"
        return [self.name, format_number(self.measured), f"{self.comparison} {self.bound:g}", verdict]


@dataclass
class Report:
    """The results so far. Each list in `drains` and `figures` has one value for each round."""

    drains: dict[str, list[Drain]] = field(default_factory=lambda: defaultdict(list))
    figures: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    targets: list[Target] = field(default_factory=list)

    def median_rate(self, name: str) -> float:
        return median(drain.per_second for drain in self.drains[name])

    def median_figure(self, name: str) -> float:
        return median(self.figures[name])

    def add_target(self, name: str, measured: float, comparison: str, bound: float) -> None:
        """Shows a measured value beside its target. `comparison` is a key of `COMPARISONS`."""
        self.targets.append(Target(name, measured, comparison, bound))

    def markdown(self) -> str:
        drain_rows = []
        for name, drains in self.drains.items():
            rate = format_median_and_range([drain.per_second for drain in drains])
            cpu = format_median_and_range([drain.cpu_us_per_message for drain in drains])
            memory = format_median_and_range([drain.peak_mb for drain in drains])
            drain_rows.append([name, rate, cpu, memory])
        figure_rows = [[name, format_median_and_range(values)] for name, values in self.figures.items()]
        target_rows = [target.row() for target in self.targets]
        tables = [
            format_table(["Consumer", "Messages a second", "CPU µs a message", "Peak MB"], drain_rows),
            format_table(["Measure", "Figure"], figure_rows),
            format_table(["Comparison", "Measured", "Internal target", "Result"], target_rows),
        ]
        return "\n".join(table for table in tables if table)

    def chart(self, names: list[str]) -> str:
        """Returns an SVG chart with a bar for each consumer's median rate, and a line for its range."""
        scale = MAX_BAR_WIDTH / max(drain.per_second for name in names for drain in self.drains[name])
        size = f'width="710" height="{52 + ROW_HEIGHT * len(names)}"'
        elements = [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#111">',
            f'<rect {size} fill="#fff"/>',
            '<text x="12" y="24" font-weight="bold">Messages a second, draining a quorum queue</text>',
        ]
        for row, name in enumerate(sorted(names, key=self.median_rate, reverse=True)):
            elements += self._bar(name, 42 + ROW_HEIGHT * row, scale)
        return "\n".join([*elements, "</svg>\n"])

    def _bar(self, name: str, top: int, scale: float) -> list[str]:
        rate = self.median_rate(name)
        widths = [drain.per_second * scale for drain in self.drains[name]]
        range_left = BAR_LEFT + min(widths)
        range_right = BAR_LEFT + max(widths)
        colour = "#0b6bcb" if name.startswith("Wharfage") else "#9aa4af"
        return [
            f'<text x="{BAR_LEFT - 8}" y="{top + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{BAR_LEFT}" y="{top}" width="{rate * scale:.0f}" height="20" fill="{colour}"/>',
            f'<path d="M{range_left:.0f} {top + 10}H{range_right:.0f}" stroke="#111" stroke-width="2"/>',
            f'<text x="{range_right + 6:.0f}" y="{top + 15}">{format_number(rate)}</text>',
        ]
