"""Draws docs/speed.svg from the table of presets in docs/benchmarks.md."""

from judges import ROOT
from matplotlib import rcParams
from matplotlib.figure import Figure

HEADER = "| Preset | Times faster |"
SERIES = {"Times faster": "no importance matrix", "With a matrix: times faster": "with a matrix"}
BAR = 0.4


def read_table() -> list[dict[str, str]]:
    page = (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")
    lines = page[page.index(HEADER) :].split("\n\n")[0].splitlines()
    titles, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(titles, row, strict=True)) for row in rows]


def main() -> None:
    # Text stays text, and the same table gives the same bytes.
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed", "font.size": 9})
    rows = read_table()
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.subplots()
    for shift, (column, label) in zip((-BAR / 2, BAR / 2), SERIES.items(), strict=True):
        bars = {place + shift: float(row[column]) for place, row in enumerate(rows) if row[column]}
        axes.bar(list(bars), list(bars.values()), BAR, label=label)
    axes.axhline(1, color="black", linewidth=1, label="llama-quantize")
    axes.set_xticks(range(len(rows)), [row["Preset"] for row in rows], rotation=90)
    axes.set_ylabel("times faster than llama-quantize")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.01)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(ROOT / "docs/speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
