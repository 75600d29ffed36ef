"""The queue figures of docs/simulation.md."""

import random
import tempfile
import time
from datetime import datetime
from pathlib import Path

import orjson
from harness import DATA, galaxy_rf, org_years, print_markdown, write_config

from galaxy_rf_destinations.cli.common import workers
from galaxy_rf_destinations.cli.evidence import replayed
from galaxy_rf_destinations.config import load_config
from galaxy_rf_destinations.core.units import format_duration
from galaxy_rf_destinations.replay import queues

METHODS = ("flat", "site", "ours", "perfect")


def published_log() -> None:
    results = orjson.loads(galaxy_rf("simulate", "--swf", DATA / "KTH-SP2.swf.gz", "--json"))["results"]
    ours = [f"{row['mean_bounded_slowdown']:.2f}" for row in results if row["policy"] == "easy"]
    print_markdown(
        ["KTH-SP2 under EASY", "Users' requests", "True runtimes"], [["Published", 92.58, 71.72], ["Ours", *ours]]
    )


def long_queue(directory: Path) -> None:
    """Synthetic: 100,000 jobs at twice what the cluster can serve."""
    rng, lines = random.Random(0), ["; MaxProcs: 256"]
    for number in range(100_000):
        seconds, cores = rng.randint(1, 3600), rng.choice((1, 1, 2, 4, 8, 16, 64))
        lines.append(f"{number} {48 * number} -1 {seconds} {cores} -1 -1 {cores} {seconds * rng.randint(1, 9)}")
    (directory / "long.swf").write_text("\n".join(lines))
    started = time.perf_counter()
    result = orjson.loads(galaxy_rf("simulate", "--swf", directory / "long.swf", "--json"))
    print(f"100,000 jobs at load {result['load']:.1f}, all four cases: {time.perf_counter() - started:.0f} s\n")


def real_history(directory: Path, files: list[Path], since: str, node: dict[str, int], nodes: list[int]) -> None:
    """As `galaxy-rf simulate` does, with one backtest for all the clusters."""
    config = write_config(directory)
    galaxy_rf("import", *files, "--config", config)
    workload = queues.workload_of(replayed(load_config(config), datetime.fromisoformat(since), factors=(), rivals=()))
    rows = []
    for count in nodes:
        cluster = workload.cluster(count, **node)
        with workers():
            results = {result[:2]: result for result in queues.simulate(workload, cluster)}
        for policy in ("fifo", "easy"):
            waits = (results[method, policy] for method in METHODS)
            cells = (
                f"{format_duration(one.mean_wait_seconds)} / {format_duration(one.p95_wait_seconds)}" for one in waits
            )
            rows.append([count, f"{workload.load(cluster):.0%}", policy.upper(), *cells])
    print(f"{len(workload.runtimes):,} jobs since {since}, on {queues.describe(cluster)} and so on: mean / 95% wait")
    print_markdown(["Nodes", "Load", "Queue", *map(str.capitalize, METHODS)], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        published_log()
        long_queue(Path(scratch))
        one_day = [DATA / "usegalaxy-org-one-day.jsonl.gz"]
        real_history(
            Path(scratch, "day"), one_day, "2022-07-01T12:00", {"cores": 32, "memory_mb": 128 * 1024}, [32, 24, 16, 12]
        )
        real_history(Path(scratch, "org"), org_years(2014, 2018), "2018-01-01", {"cores": 32}, [8, 5, 4, 3])
