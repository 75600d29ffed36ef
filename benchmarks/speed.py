"""The table of docs/speed.md: every interface, timed as users call it, beside its peer in the same run.

It needs the environment of `make test`, and root for PostgreSQL.
"""

import argparse
import gzip
import logging
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
from handler_speed import Row, handler_rows
from harness import DATA, GALAXY_RF, before_dispatch, galaxy_rf, org_years, read_records, write_config, write_records
from joblib import Parallel, delayed
from postgresql_history import galaxy_database

from galaxy_rf_destinations.config import load_config
from galaxy_rf_destinations.core.jobs import tool_name
from galaxy_rf_destinations.history.store import open_history
from galaxy_rf_destinations.replay.baselines import DeviationForest, measured
from galaxy_rf_destinations.synthetic import synthetic_history
from galaxy_rf_destinations.training.screening import learnable_features, screen

ALL_JOBS, LAST_DAY = 652_029, "2018-03-09"


def timed(*arguments: object) -> tuple[float, float]:
    """Seconds, and the peak GB of the command and its workers together."""
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as errors:
        process = psutil.Popen([GALAXY_RF, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=errors)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.5)
        if process.returncode:
            errors.seek(0)
            raise SystemExit(errors.read().decode())
    return time.perf_counter() - started, peak / 2**30


def papers_recipe_seconds(config_file: Path) -> float:
    """Fitting alone, on the rows that we fit. Reading and encoding them is not counted against it."""
    config = load_config(config_file)

    def examples(tool: str) -> list[tuple]:
        with open_history(config.data_dir) as history:
            past = history.latest_runs(tool, config.training.max_runs)
        found = []
        for _, runs, use in measured(past, config.training.min_runs):
            features = [learnable_features(run.job)[0] for run in runs]
            found.append((screen(features, config.training, config.for_tool(tool)).encode(features), use))
        return found

    def fit(*example: object) -> None:
        DeviationForest(*example)

    with open_history(config.data_dir) as history, Parallel(-1, max_nbytes=None) as parallel:
        ready = [one for found in parallel(map(delayed(examples), history.tools())) for one in found]
        started = time.perf_counter()
        parallel(delayed(fit)(*one) for one in sorted(ready, key=lambda one: -one[0].size))
    return time.perf_counter() - started


def learning_rows(scratch: Path, config: Path, later: list[dict]) -> Iterator[Row]:
    """Leaves the whole of usegalaxy-org imported and trained."""
    last_day = [job for job in later if job["create_time"] >= LAST_DAY]
    earlier = write_records(scratch / "earlier.jsonl", later[: -len(last_day)])
    importing, _ = timed("import", *org_years(2014, 2017), earlier, "--config", config)
    yield ["`import` from JSON Lines", f"{(ALL_JOBS - len(last_day)) / importing:,.0f} jobs/s", "", ""]
    training, _ = timed("train", "--config", config)
    papers = papers_recipe_seconds(config)
    yield ["`train`", f"{training:.0f} s", f"the paper's recipe: {papers:.0f} s", f"{training / papers:.2f}"]
    nightly = timed("import", write_records(scratch / "day.jsonl", last_day), "--config", config)[0]
    nightly += timed("train", "--config", config)[0]
    full = importing + training
    yield [
        "`import` and `train` after one more day",
        f"{nightly:.1f} s",
        f"in full: {full:.0f} s",
        f"{nightly / full:.2f}",
    ]


def other_rows(scratch: Path, config: Path, later: list[dict]) -> Iterator[Row]:
    yield ["`galaxy-rf --help`", f"{statistics.median(timed('--help')[0] for _ in range(5)):.2f} s", "", ""]
    jobs = write_records(scratch / "jobs.jsonl", map(before_dispatch, later))
    yield ["`predict`", f"{len(later) / timed('predict', jobs, '--config', config)[0]:,.0f} jobs/s", "", ""]
    with galaxy_database(later) as url:
        seconds, _ = timed("import", url, "--config", write_config(scratch / "database"))
    yield ["`import` from PostgreSQL", f"{len(later) / seconds:,.0f} jobs/s", "", ""]
    yield sacct_row(scratch, later)
    yield from service_rows(config, [before_dispatch(job) for job in later[:20_000]])


def sacct_row(scratch: Path, jobs: list[dict]) -> Row:
    """The jobs are real. Slurm's records of them are synthetic: a line for each job, and two for its steps."""
    config, saved = write_config(scratch / "sacct"), scratch / "sacct.txt"
    galaxy_rf("import", write_records(scratch / "jobs.jsonl", jobs), "--config", config)
    with saved.open("w") as file:
        print("JobID|JobName|State|Submit|Elapsed|Timelimit|NTasks|AllocTRES|TotalCPU|MaxRSS", file=file)
        for number, job in enumerate(jobs):
            name = re.sub(r"\W", "_", f"g{job['id']}_{tool_name(job['tool_id'])}")
            ended = f"COMPLETED|{job['create_time'][:19]}|00:10:00"
            print(f"{number}|{name}|{ended}|3-00:00:00||cpu=4,mem=32G|20:00.123|", file=file)
            print(f"{number}.batch|batch|{ended}||1|cpu=4,mem=32G|20:00.123|{10**6 + number}K", file=file)
            print(f"{number}.extern|extern|{ended}||1|cpu=4,mem=32G|00:00:00|0", file=file)
    started = time.perf_counter()
    said = galaxy_rf("import", saved, "--config", config).decode()
    joined = int(re.search(r"([\d,]+) attempts joined", said)[1].replace(",", ""))
    return ["`import` of sacct's saved output", f"{joined / (time.perf_counter() - started):,.0f} jobs/s", "", ""]


def service_rows(config: Path, jobs: list[dict]) -> Iterator[Row]:
    command = [GALAXY_RF, "serve", "--port", "0", "--config", config]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://127\S+", line)))
            batches = [jobs[start : start + 1000] for start in range(0, len(jobs), 1000)]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client, ThreadPoolExecutor(8) as callers:
                for what, path, bodies, count in (
                    ("batches of 1,000", "estimates", batches, len(jobs)),
                    ("single jobs", "estimate", jobs[:3000], 3000),
                ):
                    started = time.perf_counter()
                    for reply in [callers.submit(client.post, f"/v1/{path}", json=body) for body in bodies]:
                        reply.result().raise_for_status()
                    yield [
                        f"HTTP, {what} from 8 callers",
                        f"{count / (time.perf_counter() - started):,.0f} jobs/s",
                        "",
                        "",
                    ]
        finally:
            server.terminate()


def command_rows(scratch: Path, config: Path, later: list[dict]) -> Iterator[Row]:
    small = write_config(scratch / "small")
    galaxy_rf("import", write_records(scratch / "small.jsonl", synthetic_history(3000, seed=7)), "--config", small)
    galaxy_rf("train", "--config", small)
    table = DATA / "paper-tables/memory_bwa_mem.csv"
    for words in (
        ["explain", write_records(scratch / "one.jsonl", later[:1])],
        ["models"],
        ["clusters"],
        ["export", "--output", scratch / "lent.npz"],
        ["forecast"],
        ["simulate"],
        ["compare", table],
    ):
        sites = [small] if words[0] in ("export", "compare") else [small, config]
        times = " / ".join(f"{timed(*words, '--config', site)[0]:.1f} s" for site in sites)
        yield [f"`{words[0]}`, small / usegalaxy-org", times, "", ""]


def scale_rows(scratch: Path, *_: object) -> Iterator[Row]:
    """The larger history has each job ten times under new ids, as of a site ten times as busy."""
    on_a_tenth = {}
    for copies in (1, 10):
        config, jobs = write_config(scratch / f"times{copies}"), scratch / "copies.jsonl"
        with jobs.open("wb") as file:
            for path in org_years(2014, 2018):
                for line in gzip.decompress(path.read_bytes()).splitlines(keepends=True):
                    file.writelines(line.replace(b",", b"%d," % copy, 1) for copy in range(copies))
        commands = (["import", jobs], ["train"], ["backtest", "--quick"], ["report", "--output", scratch / "page.html"])
        for words in commands:
            spent = sum(os.times()[2:4])
            _, peak = timed(*words, "--config", config)
            seconds = sum(os.times()[2:4]) - spent  # of CPU, which other work on the machine hardly changes
            before = on_a_tenth.setdefault(words[0], seconds)
            if copies > 1:
                ours, peer = f"{seconds:.0f} CPU s, {peak:.1f} GB", f"on a tenth: {before:.0f} CPU s"
                yield [f"`{words[0]}` on 6.5 million jobs", ours, peer, f"{seconds / before:.1f}"]


PARTS = {
    "learning": learning_rows,
    "handler": handler_rows,
    "other": other_rows,
    "commands": command_rows,
    "scale": scale_rows,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="the parts to run; scale takes half an hour")
    parser.add_argument("--trained", type=Path, help="a configuration with usegalaxy-org trained, to skip learning")
    arguments = parser.parse_args()
    logging.disable(logging.ERROR)  # importing Galaxy turns on debug lines, on which TPV would spend its time
    with tempfile.TemporaryDirectory() as directory:
        org = arguments.trained or write_config(Path(directory, "org"))
        jobs_of_2018 = list(read_records(*org_years(2018, 2018)))
        print("| What | Ours | Its peer | Ratio |\n|---|---|---|---|")
        for part in arguments.only or PARTS:
            for row in PARTS[part](Path(directory), org, jobs_of_2018):
                print("| " + " | ".join(row) + " |", flush=True)
