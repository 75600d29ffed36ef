import random

import numpy as np
import pytest

from galaxy_rf_destinations.research.experiments import median_halving_edges


def table(site, separator=",", title="", drift=1, rows=400):
    """Synthetic: memory follows the size, doubles for one kind, and has 5% of noise."""
    rng, lines = random.Random(0), [title, separator.join(("memory.max_usage_in_bytes", "size", "kind"))]
    for number in range(rows):
        size, kind = rng.randint(10, 20), rng.choice(("a", "b", "nan"))
        peak = size * 2**30 * (2 if kind == "a" else 1) * rng.gauss(1, 0.05) * drift ** (number / rows)
        lines.append(separator.join((str(round(peak)), str(size), kind)))
    (site.directory / "table.csv").write_text("\n".join(lines))
    return site.directory / "table.csv"


def test_each_model_learns_a_table_and_wider_intervals_cover_more(site):
    [result] = site.json("compare", table(site))
    figures = result["shuffled"]
    assert min(figures[f"{name}_r2"] for name in ("random_forest", "extra_trees", "gradient_boosting")) > 0.95
    for forest in ("deviation_forest", "quantile_forest"):
        one, two, three = (figures[f"{forest}_accuracy_{count}sd"] for count in (1, 2, 3))
        assert 0.5 < one < 0.75 < two <= three
    assert figures["deviation_forest_interval_1sd"] == pytest.approx(2 * 0.05 * 20 * 1024, rel=0.25)
    assert figures["classifier_accuracy"] > 0.85
    assert site.json("compare", table(site, ";", "Exported jobs\n")) == [result]


def test_shuffling_hides_drift_that_the_time_order_shows(site):
    [result] = site.json("compare", table(site, drift=3))
    assert (
        result["time_ordered"]["deviation_forest_accuracy_2sd"]
        < result["shuffled"]["deviation_forest_accuracy_2sd"] - 0.2
    )


def test_buckets_halve_until_fewer_than_a_hundred_would_remain():
    assert median_halving_edges(np.arange(1.0, 801)).tolist() == [0, 400.5, 600.5, 700.5, 800]


def test_a_tool_of_the_history_is_compared(trained):
    results = trained.json("compare", "--tool", "assembler")
    assert [result["resource"] for result in results] == ["walltime", "memory"]
    assert results[0]["time_ordered"]["random_forest_r2"] > 0.4


def test_a_bad_table_is_refused_with_its_cause(site):
    assert "need 100" in site.run("compare", table(site, rows=20), exit_code=1).stderr
    path = table(site)
    path.write_text(path.read_text() + "\n3 GB,10,a")
    assert "line 403: memory.max_usage_in_bytes must be" in site.run("compare", path, exit_code=1).stderr
