"""One self-contained HTML file."""

import base64
import hashlib
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from galaxy_rf_destinations.config import Config, to_yaml
from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.units import HOUR, format_duration, format_moment
from galaxy_rf_destinations.replay import queues
from galaxy_rf_destinations.replay.backtest import METHOD_NAMES, SWEEP, Backtest
from galaxy_rf_destinations.replay.coverage import coverage_by_group
from galaxy_rf_destinations.replay.track_record import Week
from galaxy_rf_destinations.report import charts, findings
from galaxy_rf_destinations.synthetic import is_synthetic
from galaxy_rf_destinations.workload import clusters, forecast, job_table, series

_MOST_SIMULATED = 100_000
_HOURS_AHEAD, _HOURS_TO_DRAIN = 24, 2
_POINTS_IN_ALL, _FEWEST_POINTS, _MOST_POINTS = 30_000, 10, 150  # in the charts of single tools


def _percent(share: float | None, digits: int = 0) -> str:
    return "–" if share is None else f"{round(100 * share, digits) + 0:,.{digits}f}%"  # noqa: RUF001


_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.filters |= {
    "percent": _percent,
    "number": lambda value: f"{round(value):,}",
    "duration": format_duration,
    "moment": format_moment,
}
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render(config: Config, backtest: Backtest, weeks: dict[tuple[str, str], Week], **described_cluster: Any) -> str:
    overall = backtest.overall()
    savings, confidence = findings.Savings.of(overall), config.for_tool("").confidence
    measured = [resource for resource in findings.MOST_KILLED if savings.freed(resource) is not None]
    by_factor = {name: findings.sweep(overall, name, confidence[name]) for name in measured}
    advised = {name: findings.recommended(by_factor[name], name) for name in measured}
    groups = coverage_by_group(backtest.jobs(), SWEEP)
    points = min(max(_POINTS_IN_ALL // len(backtest.tools), _FEWEST_POINTS), _MOST_POINTS)
    # The page's policy allows this one script, so no text from the history could ever run as another.
    script = _templates.get_template("tools.js").render()
    return _templates.get_template("page.html").render(
        synthetic=all(map(is_synthetic, backtest.tools)),
        period=backtest.period,
        savings=savings,
        confidence=confidence,
        advised=advised,
        by_factor=by_factor,
        findings=findings,
        trade_offs={name: charts.trade_off(name, by_factor[name], savings, advised[name]) for name in measured},
        coverage=charts.coverage(groups) if groups else None,
        tools=findings.tool_rows(backtest.tools, backtest.fitted, points),
        queue=_queue(backtest, described_cluster) if "walltime" in measured else None,
        weeks=weeks,
        demand=_demand(config),
        classes=_classes(config, backtest.period.since),
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _queue(backtest: Backtest, described_cluster: dict[str, Any]) -> dict[str, Any]:
    workload = queues.workload_of(backtest, _MOST_SIMULATED)
    cluster = workload.cluster(**described_cluster)
    return {
        "cluster": queues.describe(cluster),
        "jobs": len(workload.runtimes),
        "load": workload.load(cluster),
        "results": queues.simulate(workload, cluster),
        "names": METHOD_NAMES,
    }


def _demand(config: Config) -> dict[str, Any] | None:
    """Hourly, for a day ahead. The networks are left to `galaxy-rf forecast`, as they take long to train."""
    hourly = series.from_history(config, HOUR).per_slot(HOUR)
    if not forecast.is_long_enough(hourly, _HOURS_AHEAD):
        return None
    found = forecast.forecast(hourly, _HOURS_AHEAD, forecast.available(networks=False))
    recent = dict(zip(hourly.names, hourly.values[-3 * _HOURS_AHEAD :].T, strict=True))
    quiet = hourly.start + HOUR * (len(hourly) + forecast.quietest(hourly, found, _HOURS_TO_DRAIN))
    return {
        "charts": [(one, charts.demand(name, recent[name], one)) for name, one in found.items() if recent[name].any()],
        "jobs": found["jobs"].total,
        "quiet": (quiet, quiet + _HOURS_TO_DRAIN * HOUR),
    }


def _classes(config: Config, since: float) -> dict[str, Any]:
    try:
        table = job_table.from_history(config, since)
        found = clusters.cluster(table)
    except InputError as error:
        return {"problem": str(error)}
    return {
        "found": found,
        "scatter": charts.classes(table, found),
        "dendrogram": charts.dendrogram(found),
        "routing": to_yaml({"routing": clusters.proposed_routing(table, found)}),
    }
