"""Whether two records are of one job, and what they say together.

A later record corrects an earlier one, a poorer one erases nothing, and where they agree their order does not matter.
"""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from galaxy_rf_destinations.core.attempts import Accounted
from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import Input, Job, Run, tool_family
from galaxy_rf_destinations.core.units import DAY, MIB, MINUTE
from galaxy_rf_destinations.history.rows import ENCODED_ID_LENGTH

T = TypeVar("T")

_KEEP_APART = "if it is another server's, import that with --server NAME"
_PEAKS = frozenset({"memory.peak", "memory.max_usage_in_bytes"})


def same_job(new: Run, candidates: Sequence[Run]) -> int | None:
    """Its place among the candidates. Ids are unique only within one Galaxy. Raises InputError where it is unclear."""
    places = [place for place, old in enumerate(candidates) if _may_be_the_same(old, new)]
    if len(places) > 1:
        places = [place for place in places if candidates[place].job.created == new.job.created] or places
    if len(places) > 1:
        raise InputError(f"the id {new.job.id} fits several stored jobs of its tool; give its full create_time")
    if not places:
        return None
    old, job = candidates[places[0]].job, new.job
    if old.user and job.user and old.user != job.user and not (old.created and old.created % MINUTE and job.created):
        raise InputError(f"the id {job.id} clashes with a stored job of another user; {_KEEP_APART}")
    runtimes = {run.metrics.get("runtime_seconds") for run in (candidates[places[0]], new)} - {None}
    has_no_time = old.created is None or job.created is None
    has_only_a_day = any(moment and _grain(moment) == DAY for moment in (old.created, job.created))
    if (has_no_time or (has_only_a_day and len(runtimes) > 1)) and inputs_differ(old, job):
        raise InputError(f"the id {job.id} clashes with a stored job that has other inputs; {_KEEP_APART}")
    return places[0]


def inputs_differ(one: Job, other: Job) -> bool:
    """By more than rounding."""
    first, second = one.input_bytes(), other.input_bytes()
    rounded = first % MIB == 0 or second % MIB == 0  # gxadmin gives whole MB
    return bool(first and second) and abs(first - second) > max(0.01 * first, MIB if rounded else 0)


def has_encoded_id(job: Job) -> bool:
    return len(str(job.id)) >= ENCODED_ID_LENGTH


def merged(old: Run, new: Run) -> Run:
    stated = new if not new.state_is_assumed or (old.state_is_assumed and new.state == "ok") else old
    sized = new if new.sizing and len(new.sized_attempts) >= len(old.sized_attempts) else old
    return Run(
        job=_merged_job(old.job, new.job),
        state=stated.state,
        updated=_finer(old.updated, new.updated),
        destination=new.destination or old.destination,
        killed_for=(new.killed_for or old.killed_for) if stated.state != "ok" or stated.state_is_assumed else None,
        metrics=_merged_metrics(old.metrics, new.metrics),
        requested=old.requested | new.requested,
        sizing=sized.sizing or new.sizing,
        copied=old.copied or new.copied,
        state_is_assumed=stated.state_is_assumed,
        in_docker=old.in_docker or new.in_docker,
        resubmitted=old.resubmitted or new.resubmitted,
        scheduler_id=new.scheduler_id or old.scheduler_id,
        accounted=with_accounted(old.accounted, *new.accounted),
    )


def with_accounted(known: Sequence[Accounted], *more: Accounted) -> tuple[Accounted, ...]:
    """In the order of their submission."""
    attempts = list(known)
    for new in more:
        place = next((place for place, old in enumerate(attempts) if _same_submission(old, new)), None)
        if place is None:
            attempts.append(new)
        else:
            attempts[place] = _merged_accounted(attempts[place], new)
    return tuple(sorted(attempts, key=lambda attempt: (attempt.submitted or 0, attempt.scheduler_id.zfill(20))))


def _may_be_the_same(old: Run, new: Run) -> bool:
    if tool_family(old.job.tool_id) != tool_family(new.job.tool_id):
        return False
    one, other = old.job.created, new.job.created
    if old.job.id == new.job.id:
        return one is None or other is None or _agree(one, other)
    # The API encodes the database's id, so only a time to the microsecond, or the runtime too, can tell.
    if has_encoded_id(old.job) == has_encoded_id(new.job) or one is None or one != other:
        return False
    runtime = old.metrics.get("runtime_seconds")
    return bool(one % 1) or (runtime is not None and runtime == new.metrics.get("runtime_seconds"))


def _grain(moment: float) -> float:
    """How exact a time seems to be. A file may give only the day, or the minute."""
    return next((grain for grain in (DAY, MINUTE, 1) if moment % grain == 0), 0.001)


def _agree(one: float, other: float) -> bool:
    coarse, fine = sorted((one, other), key=_grain, reverse=True)
    grain = _grain(coarse)
    return 0 <= fine - coarse < DAY if grain == DAY else abs(fine - coarse) < grain


def _finer(old: float | None, new: float | None) -> float | None:
    if old is not None and new is not None and _agree(old, new) and _grain(old) < _grain(new):
        return old
    return _later(old, new)


def _later(old: T, new: T) -> T:
    return old if new is None else new


def _merged_metrics(old: Mapping[str, float], new: Mapping[str, float]) -> Mapping[str, float]:
    """A peak corrects another under either of its names."""
    new_peaks = {new[name] for name in _PEAKS & new.keys()}
    kept = {name: value for name, value in old.items() if name not in _PEAKS or not new_peaks or value in new_peaks}
    return {**kept, **new}


def _merged_job(old: Job, new: Job) -> Job:
    return Job(
        id=old.id if has_encoded_id(new) else new.id,
        tool_id=old.tool_id if new.tool_id == tool_family(new.tool_id) else new.tool_id,
        tool_version=new.tool_version or old.tool_version,
        created=_finer(old.created, new.created),
        user=old.user if has_encoded_id(new) and not has_encoded_id(old) and old.user else new.user or old.user,
        parameters={
            **old.parameters,
            **{name: _later(old.parameters.get(name), one) for name, one in new.parameters.items()},
        },
        inputs=_merged_inputs(old.inputs, new.inputs),
        user_defined=old.user_defined or new.user_defined,
    )


def _merged_inputs(old: tuple[Input, ...], new: tuple[Input, ...]) -> tuple[Input, ...]:
    if len(old) == len(new) == 1 and old[0].copies == new[0].copies == 1:
        name = old[0].name if new[0].name == "input" else new[0].name
        return (_merged_input(old[0], new[0])._replace(name=name),)
    poorer, richer = sorted((old, new), key=_richness)
    by_name = {item.name: item for item in poorer}
    if by_name.keys() != {item.name for item in richer} or len(by_name) != len(richer):
        return richer
    return tuple(_merged_input(by_name[item.name], item) for item in richer)


def _merged_input(old: Input, new: Input) -> Input:
    if old.size and new.size and new.size % MIB == 0 and abs(new.size - old.size) < MIB:  # gxadmin gives whole MB
        new = new._replace(size=old.size)
    # Galaxy also stores zero for a size that it does not know.
    return Input(
        new.name, new.extension or old.extension, new.size or old.size or _later(old.size, new.size), new.copies
    )


def _richness(inputs: tuple[Input, ...]) -> tuple[int, ...]:
    """A table that has only a total size shares it evenly among inputs that differ only in their numbers."""
    sizes, count = [item.size or 0 for item in inputs], sum(item.copies for item in inputs)
    stems = {item.name.rstrip("0123456789") for item in inputs}
    is_even = bool(sizes) and max(sizes) - min(sizes) < count
    only_a_total = is_even and len(stems) == 1 and (count > 1 or stems == {"input"})
    return (
        bool(inputs),
        all(item.size is not None for item in inputs),
        not only_a_total,
        count if only_a_total else 0,
        any(item.extension for item in inputs),
    )


def _same_submission(old: Accounted, new: Accounted) -> bool:
    """A requeued job keeps its id, and is submitted again. Saved outputs may be in other zones, or give the start."""
    if old.scheduler_id != new.scheduler_id:
        return False
    ran_as_long = bool(old.seconds) and old.seconds == new.seconds
    return old.submitted is None or new.submitted in (None, old.submitted) or ran_as_long


def _merged_accounted(old: Accounted, new: Accounted) -> Accounted:
    # Without its steps and their peaks, a record cannot show that a failure was a memory kill.
    is_vaguer = new.failure == "unknown" or (old.failure == "memory" and new.peak_mb is None)
    ending = new if new.completed or (new.failure and not (old.failure and is_vaguer)) else old
    return Accounted._make(map(_later, old, new))._replace(
        submitted=min(filter(None, (old.submitted, new.submitted)), default=None),
        amounts=old.amounts | new.amounts,
        failure=ending.failure,
        completed=ending.completed,
    )
