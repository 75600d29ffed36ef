"""The site-wide charts, as inline SVG. No text from the history goes into them."""

import io
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.cluster import hierarchy

from galaxy_rf_destinations.core.resources import Resource
from galaxy_rf_destinations.core.units import HOUR
from galaxy_rf_destinations.models.forest import Floats
from galaxy_rf_destinations.replay.coverage import Coverage
from galaxy_rf_destinations.report.findings import Savings
from galaxy_rf_destinations.workload.clusters import Clustering
from galaxy_rf_destinations.workload.forecast import Forecast
from galaxy_rf_destinations.workload.job_table import JobTable

BLUE, ORANGE, GREEN, GREY = "#1f6feb", "#c2570c", "#1a7f37", "#6e7781"
PALETTE = (
    BLUE,
    ORANGE,
    GREEN,
    "#8250df",
    "#bf3989",
    "#0a7d8c",
    "#9a6700",
    GREY,
    "#cf222e",
    "#54aeff",
    "#4ac26b",
    "#24292f",
)
_QUANTITIES = {"jobs": "Jobs", "cores": "Cores", "memory_gb": "GB of memory", "input_gb": "GB of input"}
_POINTS = 1500


def new_axes(x_label: str, y_label: str) -> Any:
    axes = Figure(figsize=(5, 3.3), layout="constrained").subplots()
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


def demand(name: str, recent: Floats, forecast: Forecast) -> Markup:
    axes = new_axes("Hours from the end of the history", f"{_QUANTITIES[name]} arriving each hour")
    value, low, high = np.array(forecast.steps).T
    ahead = np.arange(len(value))
    axes.plot(np.arange(-len(recent), 0), recent, color=GREY, linewidth=1, label="Seen")
    axes.plot(ahead, value, color=BLUE, label="Forecast")
    axes.fill_between(ahead, low, high, color=BLUE, alpha=0.15, linewidth=0, label="90% range")
    axes.legend(frameon=False, fontsize="small", ncols=3, loc="lower left", bbox_to_anchor=(0, 1))
    return svg(axes)


def classes(table: JobTable, clustering: Clustering) -> Markup:
    axes = new_axes("Input, MB", "Walltime asked for, hours")
    shown = np.random.default_rng(0).permutation(len(clustering.labels))[:_POINTS]
    disk, walltime = np.maximum(table.features["disk"][shown], 0.01), table.features["walltime"][shown] / HOUR
    for number in range(len(clustering.classes)):
        members = clustering.labels[shown] == number
        axes.loglog(disk[members], walltime[members], ".", color=PALETTE[number], alpha=0.6, label=str(number + 1))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,g}")
    axes.minorticks_off()
    axes.legend(frameon=False, fontsize="small", title="Class", loc="upper left", bbox_to_anchor=(1, 1))
    return svg(axes)


def dendrogram(clustering: Clustering) -> Markup:
    axes = new_axes("The last 30 groups to be merged", "Ward distance")
    hierarchy.dendrogram(clustering.linkage, 30, "lastp", ax=axes, no_labels=True, link_color_func=lambda _: BLUE)
    cut = np.append(0, clustering.linkage[:, 2])[-len(clustering.classes) :][:2].mean()
    axes.axhline(cut, color=ORANGE, linestyle="--", label=f"{len(clustering.classes)} classes")
    axes.legend(frameon=False)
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
    axes.figure.legend(frameon=False, fontsize="small", ncols=2, loc="outside lower center")
    axes.figure.set_figheight(3.3 + 0.1 * len(groups))
    return svg(axes)
