"""The figures of a run, as Markdown tables and a chart."""

import operator
from collections import defaultdict
from dataclasses import dataclass, field
from html import escape
from statistics import median

from meter import Drain

COMPARISONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


def rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def spread(values: list[float]) -> str:
    middle = rounded(median(values))
    return middle if len(values) == 1 else f"{middle} ({rounded(min(values))} to {rounded(max(values))})"


def table(heads: list[str], rows: list[list[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows] if rows else []
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


@dataclass
class Report:
    """Each list has one value for each round."""

    drains: dict[str, list[Drain]] = field(default_factory=lambda: defaultdict(list))
    figures: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    targets: list[list[str]] = field(default_factory=list)

    def rate(self, name: str) -> float:
        return median(drain.per_second for drain in self.drains[name])

    def figure(self, name: str) -> float:
        return median(self.figures[name])

    def judge(self, what: str, value: float, comparison: str, bound: float) -> None:
        verdict = "met" if COMPARISONS[comparison](value, bound) else "**missed**"
        self.targets.append([what, rounded(value), f"{comparison} {bound:g}", verdict])

    def markdown(self) -> str:
        drains = [
            [name, *(spread([getattr(run, part) for run in runs]) for part in ["per_second", "cpu_us", "peak_mb"])]
            for name, runs in self.drains.items()
        ]
        tables = [
            table(["Consumer", "Messages a second", "CPU µs a message", "Peak MB"], drains),
            table(["Measure", "Figure"], [[name, spread(values)] for name, values in self.figures.items()]),
            table(["Target", "Figure", "Bound", ""], self.targets),
        ]
        return "\n".join(text for text in tables if text)

    def chart(self, names: list[str]) -> str:
        """A bar for each median, with a line for its range."""
        scale = 420 / max(run.per_second for name in names for run in self.drains[name])
        parts = ['<text x="12" y="24" font-weight="bold">Messages a second, draining a quorum queue</text>']
        for place, name in enumerate(sorted(names, key=self.rate, reverse=True)):
            rates = sorted(run.per_second * scale for run in self.drains[name])
            y, colour = 42 + 28 * place, "#0b6bcb" if name.startswith("Wharfage") else "#9aa4af"
            parts += [
                f'<text x="212" y="{y + 15}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="220" y="{y}" width="{self.rate(name) * scale:.0f}" height="20" fill="{colour}"/>',
                f'<path d="M{220 + rates[0]:.0f} {y + 10}H{220 + rates[-1]:.0f}" stroke="#111" stroke-width="2"/>',
                f'<text x="{226 + rates[-1]:.0f}" y="{y + 15}">{rounded(self.rate(name))}</text>',
            ]
        size = f'width="710" height="{52 + 28 * len(names)}"'
        head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#111">'
        return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
