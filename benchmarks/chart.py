"""The README's chart: across a network, many callers on their own names, and 8 on one."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.figures import Results, Table, number
from benchmarks.subjects import LABELS, OURS
from benchmarks.work import CHARTED, COMPARISONS

OUR_COLOUR, PEER_COLOUR = "#c6302b", "#8492a3"
HEADINGS = {
    "throughput": "Acquisitions a second (more is better)",
    "client_cpu": "Client CPU for each, µs (less is better)",
    "longest": "Longest wait, ms (less is better)",
}
FIGURES = (("throughput", "client_cpu"), ("throughput", "longest"))  # For each of `CHARTED`.


def draw(results: Results, path: Path) -> None:
    """One band for each scenario, with two figures side by side."""
    tables = [results["comparisons"][name]["table"] for name in CHARTED]
    heights = [len(table) for table in tables]
    figure = Figure(figsize=(10, 1.7 + 0.3 * sum(heights)), layout="constrained")
    bands = figure.subplots(len(tables), 2, sharey="row", height_ratios=heights)
    for (left, right), name, table, keys in zip(bands, CHARTED, tables, FIGURES, strict=True):
        subjects = sorted(table, key=lambda subject: table[subject]["throughput"])
        for axes, key in zip((left, right), keys, strict=True):
            _bars(axes, table, subjects, key)
        left.annotate(
            COMPARISONS[name].title,
            (0, 1),
            (0, 22),
            "axes fraction",
            "offset points",
            weight="bold",
        )
        left.set_yticks(range(len(subjects)), [LABELS[subject] for subject in subjects])
        for subject, label in zip(subjects, left.get_yticklabels(), strict=True):
            label.set_fontweight("bold" if subject == OURS else "normal")
    machine = results["machine"]
    footer = f"Redis {machine['versions']['Redis']} behind a simulated link, {machine['cpu']}"
    figure.supxlabel(f"{footer}, {machine['cores']} cores", fontsize=8, color="#57606a")
    with rc_context({"svg.hashsalt": "chart"}):  # The same results give the same file.
        figure.savefig(path, metadata={"Date": None})


def _bars(axes: Axes, table: Table, subjects: list[str], key: str) -> None:
    values = [table[subject][key] for subject in subjects]
    colours = [OUR_COLOUR if subject == OURS else PEER_COLOUR for subject in subjects]
    bars = axes.barh(range(len(subjects)), values, 0.7, color=colours)
    axes.bar_label(bars, [number(value) for value in values], padding=3)
    axes.set_title(HEADINGS[key], loc="left", fontsize=10)
    axes.margins(x=0.15)
    axes.set_xticks([])
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
