"""Our cost to a Galaxy handler, beside TPV's and scikit-learn's in the same run. speed.py calls this."""

import csv
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import orjson
from harness import DATA, TESTS, Record, galaxy_rf, write_config, write_records
from sklearn.ensemble import ExtraTreesRegressor
from sqlalchemy import event

sys.path.append(str(TESTS))
from in_process_galaxy import Galaxy, our_rule, sample_job_conf, tpv_dispatcher
from tpv.core import helpers
from tpv.rules.gateway import map_tool_to_destination

from galaxy_rf_destinations.config import load_config, read_yaml
from galaxy_rf_destinations.core.jobs import tool_family
from galaxy_rf_destinations.galaxy.sandbox import SandboxJob
from galaxy_rf_destinations.history.records import read_job
from galaxy_rf_destinations.models.features import read_features
from galaxy_rf_destinations.models.forest import JoinedForests
from galaxy_rf_destinations.models.store import Models
from galaxy_rf_destinations.rules.destinations import tailor
from galaxy_rf_destinations.synthetic import synthetic_history
from galaxy_rf_destinations.training.estimator import TREE_SETTINGS, TREES
from galaxy_rf_destinations.training.export import export_forest

Row = list[str]  # what, ours, its peer, ratio
JOBS = 600

IN_A_NEW_HANDLER = """
import os, sys, time, numpy, orjson, psutil
import galaxy.jobs.handler  # what a handler has already
before, started = psutil.Process().memory_info().rss, time.perf_counter()
import galaxy_rf_destinations.rules.destinations, galaxy_rf_destinations.runners
imported = time.perf_counter() - started
from galaxy_rf_destinations.core.jobs import Input, Job
from galaxy_rf_destinations.models.live import live_site
site, firsts = live_site(sys.argv[1]), []
for tool in site.models.files:
    started = time.perf_counter()
    site.predict([Job(1, tool, inputs=(Input("input", None, 10**9),))])
    firsts.append(time.perf_counter() - started)
print(orjson.dumps([imported, firsts, psutil.Process().memory_info().rss - before]).decode())
"""


def milliseconds(calls: list[tuple[Callable[[], object], ...]], rounds: int = 3) -> list[float]:
    """The mean for each position in the tuples. They take turns, so that they share the machine's moods."""
    seconds = np.empty((rounds + 1, len(calls), len(calls[0])))
    for index in np.ndindex(seconds.shape):
        started = time.perf_counter()
        calls[index[1]][index[2]]()
        seconds[index] = time.perf_counter() - started
    return (1000 * np.median(seconds[1:], axis=0).mean(axis=0)).tolist()


def compared(what: str, ours: float, theirs: float, peer: str) -> Row:
    return [what, f"{ours:.3g} ms", f"{peer}: {theirs:.3g} ms", f"{ours / theirs:.3f}"]


def tpv_rules() -> dict:
    rules = read_yaml(TESTS / "tpv.yml")
    with (DATA / "tpv-allocations.csv").open() as table:
        for pattern, cores, mem, _ in list(csv.reader(table))[1:]:
            rules["tools"][pattern] = {key: float(value) for key, value in (("cores", cores), ("mem", mem)) if value}
    params = rules["destinations"]["cluster"]["params"]
    params["native_specification"] = params["native_specification"].replace("{cores}", "{int(cores)}")
    return rules


def sizing_rows(galaxy: Galaxy, config: Path, records: list[Record], models: str) -> Iterator[Row]:
    job_conf, rules = sample_job_conf(config), [tpv_rules()]
    job_conf["execution"]["environments"] |= {
        "rule": our_rule(config, "slurm"),
        "tpv": tpv_dispatcher(tpv_configs=rules),
    }
    job_conf["execution"]["default"] = "tpv"
    galaxy.start(job_conf)
    app, runner = galaxy.app, galaxy.runners["slurm"]
    rule, tpv = map(app.job_config.get_destination, ("rule", "tpv"))

    def calls(job: SandboxJob) -> tuple[Callable[[], object], ...]:
        job.pick_up()  # by TPV
        row, wrapper = job.row, job.wrapper
        helpers.input_size(row)  # loads its inputs
        assert tailor(app, row, wrapper.tool, wrapper, rule).params["rf_model"]
        assert runner.destination_for(wrapper).params["rf_model"]
        return (
            lambda: runner.destination_for(wrapper),
            lambda: map_tool_to_destination(app, row, wrapper.tool, galaxy.user, tpv, tpv_configs=rules),
            lambda: tailor(galaxy.app, row, wrapper.tool, wrapper, rule),
        )

    jobs = [galaxy.add(read_job(record)) for record in records]
    by_runner, by_tpv, by_rule = milliseconds(list(map(calls, jobs)))
    yield compared(f"The runner behind TPV, with {models}", by_runner, by_tpv, "TPV")
    yield compared(f"The rule, with {models}", by_rule, by_tpv, "TPV")


def collection_rows(galaxy: Galaxy, record: Record) -> Iterator[Row]:
    members = [{"name": f"input{n}", "extension": "txt", "size": 10**6 + n} for n in range(1, 10_001)]
    row, statements = galaxy.add(read_job(record | {"inputs": members})).row, []
    wrapper, rule = galaxy.handler.job_wrapper(row), galaxy.app.job_config.get_destination("rule")

    def afresh(call: Callable[[], object]) -> float:
        galaxy.session.expire_all()
        statements.clear()
        started = time.perf_counter()
        call()
        return 1000 * (time.perf_counter() - started)

    event.listen(galaxy.app.model.engine, "before_cursor_execute", lambda *_: statements.append(1))
    ours = afresh(lambda: tailor(galaxy.app, row, wrapper.tool, wrapper, rule))
    what = f"A collection of 10,000, in {len(statements)} SQL statements"
    yield compared(what, ours, afresh(lambda: helpers.input_size(row)), "TPV's input size")
    loaded = [(lambda: tailor(galaxy.app, row, wrapper.tool, wrapper, rule), lambda: helpers.input_size(row))]
    yield compared("The same, already loaded", *milliseconds(loaded), "TPV's input size")


def forest_row(config: Path, records: list[Record]) -> Row:
    """scikit-learn's forests of the same settings, on the busiest tools' jobs, against their exports."""
    models, by_tool, calls = Models(load_config(config).data_dir), {}, []
    for record in records:
        by_tool.setdefault(tool_family(record["tool_id"]), []).append(record)
    for tool in sorted(by_tool.keys() & models.files.keys(), key=lambda tool: -len(by_tool[tool]))[:10]:
        done = [record for record in by_tool[tool] if record["state"] == "ok"]
        rows = models.tool(tool).estimators["walltime"].encoder.encode([read_features(read_job(one)) for one in done])
        runtimes = np.log1p([record["metrics"]["runtime_seconds"] for record in done])
        theirs = ExtraTreesRegressor(TREES, **TREE_SETTINGS, random_state=0).fit(rows, runtimes)
        ours = JoinedForests([export_forest(theirs.estimators_)])
        calls += [
            (lambda f=ours, r=row[None]: f.predict(r), lambda f=theirs, r=row[None]: f.predict(r)) for row in rows[:20]
        ]
    return compared("One job through one forest", *milliseconds(calls), "scikit-learn")


def handler_rows(directory: Path, config: Path, later: list[Record]) -> Iterator[Row]:
    galaxy, synthetic = Galaxy(directory), list(synthetic_history(30_000))
    sample = random.Random(0).sample(later, JOBS)
    yield from sizing_rows(galaxy, config, sample, "walltime models")
    yield from collection_rows(galaxy, sample[0])
    all_three = write_config(directory / "synthetic")
    galaxy_rf("import", write_records(directory / "synthetic.jsonl", synthetic[: -4 * JOBS]), "--config", all_three)
    galaxy_rf("train", "--config", all_three)
    multi_core = [record for record in synthetic[-4 * JOBS :] if record["metrics"]["galaxy_slots"] > 1][:JOBS]
    yield from sizing_rows(galaxy, all_three, multi_core, "models of all three resources (synthetic jobs)")
    yield forest_row(config, later)
    output = subprocess.check_output([sys.executable, "-W", "ignore", "-c", IN_A_NEW_HANDLER, config])
    imported, firsts, grown = orjson.loads(output)
    yield ["Importing the rule and the runners in a handler", f"{imported:.2f} s", "", ""]
    first = f"{1000 * statistics.median(firsts):.1f} ms; 99% within {1000 * np.quantile(firsts, 0.99):.1f} ms"
    yield ["A tool's first job", first, "", ""]
    yield [f"A handler's memory, with all {len(firsts)} models in use", f"+{grown / 2**20:.0f} MB", "", ""]
