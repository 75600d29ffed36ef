"""Amounts in a destination's `env` that hang on its memory or its cores.

Those that we can read move with the request. One that we cannot read keeps the request as it is.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from galaxy_rf_destinations.core.resources import Amounts, Resource
from galaxy_rf_destinations.core.units import MIB

Entry = Mapping[str, Any]

# An amount of at least this share of the job's memory was derived from it. A smaller one was chosen for the tool.
DERIVED_SHARE = 0.75
# Wrappers divide the memory that they are told into whole GB.
_LEAST_TOLD_MB = 1024

_MIB_IN = {"": 1 / MIB, "k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}
_HEAP = re.compile(r"(-Xm[xs])(\d+)([kmgt]?)(?![\w.])", re.I)
_TOLD = re.compile(r"""(GALAXY_MEMORY_MB(_PER_SLOT)?=["']?)(\d+)(?![\w.])""")
_THREADS = re.compile(r"""((?:THREADS?|THREAD_LIMIT|SLOTS|CORES|CPUS|NPROCS?)=["']?)(\d+)(?![\w.])""", re.I)

_ASKS_SLURM: dict[Resource, re.Pattern[str]] = {
    "memory": re.compile(r"(\$\{?|\(\( ?)(GALAXY_MEMORY_MB|SLURM_MEM)"),
    "cores": re.compile(r"(\$\{?|\(\( ?)(GALAXY_SLOTS|SLURM_CPUS)"),
}
_NAMES_MEMORY = re.compile(r"(?<![a-z/])(mem|memory|ram|heap|xm[xsn])(?![a-z/])[\w-]*[= ]?[\"'$({ ]*\d", re.I)
_GIGABYTES = re.compile(r"(?<![\w./])(\d+(\.\d+)?g|\d{4,}(\.\d+)?m)i?b?(?![\w./])", re.I)
_NUMBER = re.compile(r"(?:(?<![\w./:-])|(?<=-j))\d+(?:\.\d+)?(?![\w./:-])")
_CONTAINER_AMOUNTS: dict[Resource, re.Pattern[str]] = {
    "memory": re.compile(rf"--memory[\w-]*[= ]\d|{_HEAP.pattern}|{_TOLD.pattern}", re.I),
    "cores": re.compile(rf"--cpu[\w-]*[= ]\d|{_THREADS.pattern}", re.I),
}


def kept_by(env: Iterable[Entry], params: Mapping[str, Any], stated: Amounts) -> dict[Resource, str]:
    """The resources that cannot change without leaving an amount behind. No reason holds a variable's value."""
    kept: dict[Resource, str] = {}
    for entry in env:
        for resource in _unreadable_ties(_text(entry), stated.get("memory"), stated.get("cores")):
            kept[resource] = f"{entry.get('name') or 'a command'} in its env seems to depend on its {resource}"
    if arguments := str(params.get("singularity_run_extra_arguments") or ""):
        unreadable = _unreadable_ties(arguments, stated.get("memory"), stated.get("cores"))
        for resource, amount in _CONTAINER_AMOUNTS.items():
            if resource in unreadable or amount.search(arguments):
                kept[resource] = f"the arguments of its container seem to depend on its {resource}"
    return kept


def following(env: Iterable[Entry], stated: Amounts, amounts: Amounts) -> list[Entry]:
    """The env for a job that gets `amounts` where the site gives `stated`."""
    change = stated.get("memory"), stated.get("cores"), amounts.get("memory"), amounts.get("cores")
    followed = []
    for entry in env:
        text = _text(entry)
        if (new := _moved(text, *change)) != text:
            entry = {**entry, "execute": new} if entry.get("execute") else {**entry, "value": new.partition("=")[2]}
        followed.append(entry)
    return followed


def _text(entry: Entry) -> str:
    if entry.get("file"):
        return ""
    return str(entry.get("execute") or f"{entry.get('name')}={entry.get('value')}")


@lru_cache(maxsize=4096)
def _has_amounts(text: str) -> bool:
    return any(pattern.search(text) for pattern in (_HEAP, _TOLD, _THREADS))


@lru_cache(maxsize=4096)
def _unreadable_ties(text: str, memory_mb: int | None, cores: int | None) -> tuple[Resource, ...]:
    rest = _THREADS.sub(" ", _TOLD.sub(" ", _HEAP.sub(" ", text)))
    # A one is too often a switch to be taken for an amount.
    numbers = [number for number in map(float, _NUMBER.findall(rest)) if number > 1]
    ties: list[Resource] = []
    if _NAMES_MEMORY.search(rest) or _GIGABYTES.search(rest) or any(_is_about(memory_mb, n) for n in numbers):
        ties.append("memory")
    if cores in numbers:
        ties.append("cores")
    return tuple(resource for resource in ties if not _ASKS_SLURM[resource].search(text))


def _is_about(memory_mb: int | None, number: float) -> bool:
    """In any unit."""
    return bool(memory_mb) and any(DERIVED_SHARE <= number * mib / (memory_mb or 1) <= 1.01 for mib in _MIB_IN.values())


def _moved(text: str, old_mb: int | None, old_cores: int | None, memory_mb: int | None, cores: int | None) -> str:
    if not _has_amounts(text):
        return text
    if cores and cores != old_cores:
        text = _THREADS.sub(lambda found: f"{found[1]}{_threads(int(found[2]), old_cores, cores)}", text)
    if not memory_mb or (memory_mb, cores) == (old_mb, old_cores):
        return text

    def heap(found: re.Match[str]) -> str:
        was = int(found[2]) * _MIB_IN[found[3].lower()]
        now = _part(was, old_mb, memory_mb)
        # Java refuses an initial heap above the largest, so that one never grows.
        return found[0] if now == was or (found[1] == "-Xms" and now > was) else f"{found[1]}{int(now)}m"

    def told(found: re.Match[str]) -> str:
        old_slots, slots = (old_cores or 1, cores or 1) if found[2] else (1, 1)
        was = int(found[3]) * old_slots
        now = max(_part(was, old_mb, memory_mb), min(was, memory_mb, _LEAST_TOLD_MB))
        return f"{found[1]}{int(now / slots)}"

    return _TOLD.sub(told, _HEAP.sub(heap, text))


def _part(was_mb: float, old_mb: int | None, memory_mb: int) -> float:
    """What becomes of an amount within the job's memory, when that goes from `old_mb` to `memory_mb`."""
    if memory_mb == old_mb:
        return was_mb
    if old_mb and was_mb >= DERIVED_SHARE * old_mb:
        return min(was_mb * memory_mb / old_mb, memory_mb)
    return min(was_mb, DERIVED_SHARE * memory_mb)


def _threads(was: int, old_cores: int | None, cores: int) -> int:
    # One thread is a choice, also on a destination of one core.
    return cores if was == old_cores and was > 1 else min(was, cores)
