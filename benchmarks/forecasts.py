"""The forecast figures of docs/forecast.md: errors on the last 15% of each series, which chose nothing."""

import tempfile
from pathlib import Path

import numpy as np
from harness import DATA, galaxy_rf, org_years, print_markdown, write_config

from galaxy_rf_destinations.config import load_config
from galaxy_rf_destinations.workload import forecasters, series
from galaxy_rf_destinations.workload.forecast import Forecast, available, forecast

BASELINES = ("autoregression", "seasonal")


def seasonal_median(past: series.Series, horizon: int) -> forecasters.Predict:
    """Not in the product. It shows how much of a gain comes from aiming at the median, which the baselines do not."""
    week = past.steps_in(7)
    return lambda whole, origins: np.nanmedian(
        forecasters.same_time_earlier(whole.values, origins, horizon, week, 8), 0
    )


def row(name: str, found: Forecast) -> list[str]:
    absolute, square = found.mean_absolute_errors, found.root_mean_square_errors

    def gain(errors: dict[str, float], method: str) -> str:
        return f"{1 - errors[method] / min(errors[one] for one in BASELINES if one in errors):.0%}"

    errors = (f"{absolute[method]:.3g}" if method in absolute else "" for method in available())
    gains = gain(absolute, "lstm"), gain(absolute, found.method), gain(square, found.method)
    return [name, *errors, found.method, *gains, f"{found.coverage:.0%}"]


if __name__ == "__main__":
    methods, google, rows = available(), DATA / "google-2011", []
    intervals = series.from_trace(google / "arrivals.csv.gz").intervals(most=10**6)
    requests = series.from_trace(google / "requests.csv.gz").per_slot(300)
    for one in (intervals, requests):
        rows += [row(f"Google, {name}", found) for name, found in forecast(one, 1, methods).items()]
    with tempfile.TemporaryDirectory() as scratch:
        config = write_config(Path(scratch))
        galaxy_rf("import", *org_years(2015, 2018), "--config", config)
        hourly = series.from_history(load_config(config), 3600).per_slot(3600)
    rows += [row(f"usegalaxy-org, {name}", found) for name, found in forecast(hourly, 24, methods).items()]
    gains = ("LSTM's gain", "Default's gain", "Default's gain in RMSE")
    print_markdown(["Mean absolute error", *methods, "Default", *gains, "Covered"], rows)
    medians = forecast(hourly, 24, {"median": seasonal_median})
    print("Seasonal median:", {name: round(one.mean_absolute_errors["median"], 1) for name, one in medians.items()})
