#!/usr/bin/env python3
"""Draws the first table of docs/performance.md as docs/performance.svg. It needs matplotlib."""

from itertools import dropwhile, takewhile
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).resolve().parents[1] / "docs"
COLOURS = {"chaski": "#d9730d", "ik_llama.cpp": "#2a7ab9", "llama.cpp": "#9aa5ad"}
BAR = 0.27


def first_table(text: str) -> list[dict[str, str]]:
    lines = dropwhile(lambda line: not line.startswith("|"), text.splitlines())
    heading, _, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")] for line in takewhile(bool, lines)
    )
    return [dict(zip(heading, row, strict=True)) for row in rows]


def main() -> None:
    table = first_table((DOCS / "performance.md").read_text())
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chaski"})
    size = (10, 1 + len(table) / 4)
    figure, panels = pyplot.subplots(1, 2, figsize=size, sharey=True, layout="constrained")
    for panel, phase in zip(panels, ("prompt", "decode"), strict=True):
        rows = [row for row in table if row["Phase"] == phase]
        for index, (engine, colour) in enumerate(COLOURS.items()):
            measured = [place for place, row in enumerate(rows) if row[engine]]
            places = [place + (index - 1) * BAR for place in measured]
            rates = [float(rows[place][engine].rstrip("*")) for place in measured]
            bars = panel.barh(places, rates, BAR, color=colour, label=engine)
            panel.bar_label(bars, fmt="%.0f", padding=2, fontsize=8)
        panel.set_yticks(range(len(rows)), [row["Work"] for row in rows])
        panel.set(title=phase.capitalize(), xlabel="Tokens per second")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    panels[1].legend(frameon=False)
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
