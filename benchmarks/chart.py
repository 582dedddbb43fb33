"""The README's chart: speed with no contention, and the longest wait under it."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.figures import Results, number
from benchmarks.subjects import LABELS, LIMIT, OURS
from benchmarks.work import COMPARISONS

SPEED, TAIL = "uncontended", "paced"
COLOURS = {OURS: "#c6302b", LIMIT: "#d9dde2"}
PEER_COLOUR = "#8492a3"


def draw(results: Results, path: Path) -> None:
    speed, tail = (results["comparisons"][name]["table"] for name in (SPEED, TAIL))
    subjects = sorted(speed, key=lambda subject: speed[subject]["throughput"])
    rates = [speed[subject]["throughput"] for subject in subjects]
    waits = [tail[subject]["longest"] if subject in tail else None for subject in subjects]

    figure = Figure(figsize=(10, 1.1 + 0.33 * len(subjects)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    _bars(
        left, subjects, rates, f"{COMPARISONS[SPEED].title}\nAcquisitions a second (more is better)"
    )
    _bars(right, subjects, waits, f"{COMPARISONS[TAIL].title}\nLongest wait, ms (less is better)")
    left.set_yticks(range(len(subjects)), [LABELS[subject] for subject in subjects])
    for subject, label in zip(subjects, left.get_yticklabels(), strict=True):
        label.set_fontweight("bold" if subject == OURS else "normal")
    machine = results["machine"]
    footer = f"Redis {machine['versions']['Redis']} on loopback, {machine['cpu']}"
    figure.supxlabel(f"{footer}, {machine['cores']} cores", fontsize=8, color="#57606a")
    with rc_context({"svg.hashsalt": "chart"}):  # The same results give the same file.
        figure.savefig(path, metadata={"Date": None})


def _bars(axes: Axes, subjects: list[str], values: list[float | None], title: str) -> None:
    colours = [COLOURS.get(subject, PEER_COLOUR) for subject in subjects]
    bars = axes.barh(range(len(subjects)), [value or 0 for value in values], 0.7, color=colours)
    axes.bar_label(bars, ["" if value is None else number(value) for value in values], padding=3)
    axes.set_title(title, loc="left", fontsize=10)
    axes.margins(x=0.15)
    axes.set_xticks([])
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
