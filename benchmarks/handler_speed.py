"""The rule's cost to a Galaxy handler, beside TPV's and scikit-learn's in the same run. speed.py calls this."""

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
from harness import DATA, Record, galaxy_rf, write_config, write_records
from sklearn.ensemble import ExtraTreesRegressor
from sqlalchemy import event

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from galaxy import model
from in_process_galaxy import SAMPLES, Galaxy, sample_job_conf
from tpv.core import helpers
from tpv.rules.gateway import map_tool_to_destination

from galaxy_rf_destinations.config import load_config, read_yaml
from galaxy_rf_destinations.core.jobs import tool_family
from galaxy_rf_destinations.history.records import read_job
from galaxy_rf_destinations.models.features import read_features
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
import galaxy_rf_destinations.rules.destinations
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


def tpv_rules(*, ask_us: bool) -> dict:
    rules = read_yaml(SAMPLES / "tpv.sample.yml")
    with (DATA / "tpv-allocations.csv").open() as table:
        for pattern, cores, mem, _ in list(csv.reader(table))[1:]:
            rules["tools"][pattern] = {key: float(value) for key, value in (("cores", cores), ("mem", mem)) if value}
    rules["destinations"]["slurm"]["params"]["native_specification"] = (
        "--nodes=1 --ntasks={int(cores)} --mem={round(mem * 1024)} --time={walltime}"
    )
    for key in () if ask_us else ("cores", "mem"):
        del rules["destinations"]["slurm"][key]
    return rules


def saved_job(galaxy: Galaxy, record: Record) -> model.Job:
    job = model.Job()
    job.tool_id, job.tool_version, job.user = record["tool_id"], record.get("tool_version"), galaxy.user
    for name, value in record["parameters"].items():
        job.add_parameter(name, orjson.dumps(value).decode())
    for item in record["inputs"]:
        job.add_input_dataset(item["name"], galaxy.dataset(item["size"], item["extension"], save=False))
    galaxy.session.add(job)
    if job.tool_id not in galaxy.tools:
        galaxy.tool(job.tool_id)
    return job


def rule_rows(galaxy: Galaxy, config: Path, records: list[Record], models: str) -> Iterator[Row]:
    job_conf = sample_job_conf(config)
    environments = job_conf["execution"]["environments"]
    environments |= sample_job_conf(config, "job_conf.tpv.sample.yml")["execution"]["environments"] | environments
    environments["plain_tpv"] = environments["tpv_dispatcher"] | {"tpv_config_files": None}
    environments["tpv_dispatcher"] |= {"tpv_config_files": None, "tpv_configs": [tpv_rules(ask_us=True)]}
    galaxy.start(job_conf)
    app, plain_rules = galaxy.app, [tpv_rules(ask_us=False)]
    alone, before_tpv, plain = map(app.job_config.get_destination, ("rf_slurm", "rf_tpv_dispatcher", "plain_tpv"))

    def calls(job: model.Job) -> tuple[Callable[[], object], ...]:
        tool, wrapper = galaxy.tools[job.tool_id], galaxy.handler.job_wrapper(job)
        helpers.input_size(job)  # loads its inputs
        assert tailor(app, job, tool, wrapper, alone).params["rf_model"]
        assert tailor(app, job, tool, wrapper, before_tpv).params["rf_dispatcher"]
        return (
            lambda: tailor(app, job, tool, wrapper, alone),
            lambda: map_tool_to_destination(app, job, tool, galaxy.user, plain, tpv_configs=plain_rules),
            lambda: tailor(app, job, tool, wrapper, before_tpv),
        )

    jobs = [saved_job(galaxy, record) for record in records]
    galaxy.save()
    ours, tpv, both = milliseconds([calls(job) for job in jobs])
    yield compared(f"The warm rule on loaded jobs, with {models}", ours, tpv, "TPV")
    yield compared("The rule and TPV together", both, tpv, "TPV alone")

    members = [{"name": f"input{n}", "extension": "txt", "size": 10**6 + n} for n in range(1, 10_001)]
    large, statements = saved_job(galaxy, records[0] | {"inputs": members}), []
    galaxy.save()
    wrapper = galaxy.handler.job_wrapper(large)

    def afresh(call: Callable[[], object]) -> float:
        galaxy.session.expire_all()
        statements.clear()
        started = time.perf_counter()
        call()
        return 1000 * (time.perf_counter() - started)

    event.listen(app.model.engine, "before_cursor_execute", lambda *_: statements.append(1))
    ours = afresh(lambda: tailor(app, large, galaxy.tools[large.tool_id], wrapper, alone))
    what = f"A collection of 10,000, in {len(statements)} SQL statements"
    yield compared(what, ours, afresh(lambda: helpers.input_size(large)), "TPV's input size")
    loaded = [
        (lambda: tailor(app, large, galaxy.tools[large.tool_id], wrapper, alone), lambda: helpers.input_size(large))
    ]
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
        ours = export_forest(theirs.estimators_)
        calls += [
            (lambda f=ours, r=row[None]: f.predict(r), lambda f=theirs, r=row[None]: f.predict(r)) for row in rows[:20]
        ]
    return compared("One job through one forest", *milliseconds(calls), "scikit-learn")


def handler_rows(directory: Path, config: Path, later: list[Record]) -> Iterator[Row]:
    galaxy, synthetic = Galaxy(directory), list(synthetic_history(30_000))
    yield from rule_rows(galaxy, config, random.Random(0).sample(later, JOBS), "walltime models")
    all_three = write_config(directory / "synthetic")
    galaxy_rf("import", write_records(directory / "synthetic.jsonl", synthetic[:-JOBS]), "--config", all_three)
    galaxy_rf("train", "--config", all_three)
    yield next(rule_rows(galaxy, all_three, synthetic[-JOBS:], "models of all three resources (synthetic jobs)"))
    yield forest_row(config, later)
    output = subprocess.check_output([sys.executable, "-W", "ignore", "-c", IN_A_NEW_HANDLER, config])
    imported, firsts, grown = orjson.loads(output)
    yield ["Importing the rule in a handler", f"{imported:.2f} s", "", ""]
    first = f"{1000 * statistics.median(firsts):.1f} ms; 99% within {1000 * np.quantile(firsts, 0.99):.1f} ms"
    yield ["A tool's first job", first, "", ""]
    yield [f"A handler's memory, with all {len(firsts)} models in use", f"+{grown / 2**20:.0f} MB", "", ""]
