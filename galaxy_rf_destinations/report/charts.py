"""The site-wide charts, as inline SVG. No text from the history goes into them."""

import io
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from galaxy_rf_destinations.evaluation.coverage import Coverage
from galaxy_rf_destinations.jobs import Resource
from galaxy_rf_destinations.report.findings import Savings

BLUE, ORANGE, GREEN, GREY = "#1f6feb", "#c2570c", "#1a7f37", "#6e7781"
PALETTE = (BLUE, ORANGE, GREEN, "#8250df", "#bf3989", "#0a7d8c", "#9a6700", GREY)


def new_axes(x_label: str, y_label: str, width: float = 5) -> Any:
    axes = Figure(figsize=(width, 3.3), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e9ed")
    axes.set_axisbelow(True)
    return axes


def svg(axes: Any) -> Markup:
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": axes.get_ylabel()}):
        axes.figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])


def _in_percent(axes: Any) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda share, _: f"{round(100 * share, 4) + 0:g}%")


def trade_off(resource: Resource, by_factor: dict[float, Savings], current: Savings, recommended: float) -> Markup:
    def point(savings: Savings) -> tuple[float, float]:
        return savings.killed_share(resource), savings.freed(resource) or 0

    axes = new_axes(f"Jobs retried for {resource}", f"{resource.capitalize()} freed")
    axes.plot(*zip(*map(point, by_factor.values()), strict=True), "o-", color=GREY, markersize=4, label="Factor")
    for factor, savings in by_factor.items():
        axes.annotate(f"{factor:g}", point(savings), xytext=(7, -11), textcoords="offset points", color=GREY)
    axes.plot(
        *point(by_factor[recommended]), "o", color=GREEN, markersize=14, fillstyle="none", mew=2, label="Recommended"
    )
    axes.plot(*point(current), "D", color=BLUE, markersize=7, label="Current")
    _in_percent(axes)
    axes.margins(0.12)
    axes.legend(frameon=False, loc="best")
    return svg(axes)


def coverage(groups: Sequence[Coverage]) -> Markup:
    axes = new_axes("Promised by the factor", "Jobs within the estimate")
    promised = [NormalDist().cdf(factor) for factor in groups[0].reached]
    axes.plot(promised, promised, "--", color=GREY, label="As promised")
    for group, colour in zip(groups, PALETTE, strict=False):
        axes.plot(
            promised,
            list(group.reached.values()),
            "o-",
            color=colour,
            markersize=4,
            label=f"{group.resource} {group.group}",
        )
    _in_percent(axes)
    axes.legend(frameon=False, fontsize="small")
    return svg(axes)
