"""A made-up Galaxy history for the demo and the tests. Plausible in shape, and evidence of nothing."""

import math
import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

GB = 2**30
START = datetime(2026, 1, 5)
_SHED = "toolshed.example.org/repos/synthetic"


class _Tool(NamedTuple):
    name: str
    popularity: int
    cores: int
    parallel: float  # the share of its work that more cores speed up
    typical_gb: float
    core_seconds_per_gb: float
    base_memory_gb: float
    memory_per_gb: float
    noise: float


_TOOLS = (
    _Tool("read_mapper", 25, 8, 0.95, 3, 5000, 4, 0.15, 0.25),
    _Tool("quality_report", 30, 1, 0, 1.5, 90, 0.5, 0.02, 0.2),
    _Tool("sort_alignments", 20, 8, 0.45, 2, 400, 1, 0.5, 0.25),
    _Tool("variant_caller", 12, 1, 0, 1, 3500, 2, 0.6, 0.4),
    _Tool("assembler", 5, 16, 0.9, 1.2, 60_000, 3, 1.5, 0.5),
    _Tool("cut_columns", 25, 1, 0, 0.02, 20, 0.3, 0, 0.2),
)


def is_synthetic(tool_id: str) -> bool:
    return tool_id.startswith(_SHED)


def synthetic_history(jobs: int, days: int = 180, seed: int = 0) -> Iterator[dict[str, Any]]:
    """Job records, oldest first. They come in bursts from one user, mostly in working hours."""
    rng = random.Random(seed)
    moments: list[float] = []
    while len(moments) < jobs:
        day = rng.randrange(days)
        if day % 7 < 5 or rng.random() < 0.3:
            start = (day + rng.gauss(14, 3.5) % 24 / 24) * 86400
            moments += [start + 5 * place for place in range(rng.choice((1, 1, 1, 2, 3, 6)))]
    last = -math.inf
    for number, moment in enumerate(sorted(moments[:jobs]), 1):
        if moment - last > 6:
            tool = rng.choices(_TOOLS, [tool.popularity for tool in _TOOLS])[0]
            user, sensitive = rng.randrange(1, 120), rng.random() < 0.3
            burst_gb = tool.typical_gb * min(rng.lognormvariate(0, 1.1), 12)
        last = moment
        size_gb = burst_gb * rng.uniform(0.8, 1.25)
        yield _record(number, START + timedelta(seconds=round(moment)), tool, user, sensitive, size_gb, rng)


def _record(
    number: int, created: datetime, tool: _Tool, user: int, sensitive: bool, size_gb: float, rng: random.Random
) -> dict[str, Any]:
    work = tool.core_seconds_per_gb * size_gb * (2.5 if sensitive else 1) * rng.lognormvariate(0, tool.noise)
    runtime = min(12 + work * (1 - tool.parallel + tool.parallel / tool.cores), 70 * 3600)
    peak_gb = (tool.base_memory_gb + tool.memory_per_gb * size_gb) * rng.lognormvariate(0, tool.noise / 3)
    version = "1.0" if created < START + timedelta(days=90) else "1.1"
    return {
        "id": number,
        "tool_id": f"{_SHED}/{tool.name}/{tool.name}/{version}",
        "tool_version": version,
        "state": "ok",
        "create_time": created.isoformat(),
        "update_time": (created + timedelta(seconds=round(runtime) + 20)).isoformat(),
        "user": user,
        "destination_id": "slurm",
        "destination_params": {"native_specification": f"--time=72:00:00 --mem=32768 --cpus-per-task={tool.cores}"},
        "parameters": {"dbkey": rng.choice(("hg38", "mm10")), "mode": "sensitive" if sensitive else "fast"},
        "inputs": [{"name": "input", "extension": "fastqsanger", "size": round(size_gb * GB)}],
        "metrics": {
            "runtime_seconds": round(runtime),
            "galaxy_slots": tool.cores,
            "galaxy_memory_mb": 32768,
            "memory.peak": round(min(peak_gb, 30) * GB),
            "cpu.stat.usage_usec": round(min(work + 6, runtime * tool.cores) * 1e6),
        },
    }
