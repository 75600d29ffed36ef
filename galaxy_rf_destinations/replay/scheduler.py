"""A cluster's queue, first in first out or with EASY backfill. Each job runs on one node."""

import heapq
import math
from bisect import insort
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from galaxy_rf_destinations.models.forest import Floats

# One row for each attempt. A retry follows the attempt that it replaces, has no `submitted`, and queues when that ends.
ATTEMPT_FIELDS = np.dtype(
    [("submitted", "f8"), ("walltime", "f8"), ("memory_mb", "i4"), ("cores", "i4"), ("seconds", "f8")]
)
_STARTED = np.iinfo(np.int32).max  # as cores, in the queue: fits nowhere


class Cluster(NamedTuple):
    nodes: int
    cores: int  # on each node
    memory_mb: int


class _Reservation(NamedTuple):
    """EASY's one promise: the job at the head of the queue starts here, no later than then."""

    node: int
    time: float
    spare_cores: int  # left beside it at that time
    spare_memory: int


def start_times(attempts: NDArray[Any], cluster: Cluster, *, backfill: bool) -> Floats:
    """Every attempt must fit a node, and end within its walltime."""
    return _Scheduler(attempts, cluster, backfill).run()


class _Nodes:
    def __init__(self, cluster: Cluster) -> None:
        self.free_cores, self.free_memory = (np.full(cluster.nodes, amount) for amount in cluster[1:])
        self._running: list[list[tuple[float, int, int]]] = [[] for _ in range(cluster.nodes)]
        # For each node, its jobs' time limits in order, and the cores and memory that are free from each on.
        self._future = np.full((3, cluster.nodes, cluster.cores), math.inf)
        self._outdated: set[int] = set()

    def first_fit(self, cores: int, memory: int, but: int | None = None) -> int | None:
        fits = (self.free_cores >= cores) & (self.free_memory >= memory)
        if but is not None:
            fits[but] = False
        node = int(fits.argmax())
        return node if fits[node] else None

    def take(self, node: int, holding: tuple[float, int, int]) -> None:
        insort(self._running[node], holding)
        self._change(node, -holding[1], -holding[2])

    def release(self, node: int, holding: tuple[float, int, int]) -> None:
        self._running[node].remove(holding)
        self._change(node, holding[1], holding[2])

    def reserve(self, cores: int, memory: int) -> _Reservation:
        """For a job that fits nowhere now."""
        for node in self._outdated:
            self._future[0, node] = math.inf
            if running := self._running[node]:
                steps = np.array(running)
                steps[0, 1:] += self.free_cores[node], self.free_memory[node]
                steps[:, 1:] = steps[:, 1:].cumsum(axis=0)
                self._future[:, node, : len(running)] = steps.T
        self._outdated.clear()
        limits, free_cores, free_memory = self._future
        possible = np.where((free_cores >= cores) & (free_memory >= memory), limits, math.inf)
        node, place = divmod(int(possible.argmin()), limits.shape[1])
        place = int(limits[node].searchsorted(limits[node, place], "right")) - 1
        time, cores_then, memory_then = self._future[:, node, place].tolist()
        return _Reservation(node, time, int(cores_then) - cores, int(memory_then) - memory)

    def _change(self, node: int, cores: int, memory: int) -> None:
        self.free_cores[node] += cores
        self.free_memory[node] += memory
        self._outdated.add(node)


class _Scheduler:
    def __init__(self, attempts: NDArray[Any], cluster: Cluster, backfill: bool) -> None:
        self._attempts, self._nodes, self._backfills = attempts.tolist(), _Nodes(cluster), backfill
        self._starts = np.zeros(len(attempts))
        self._ends: list[tuple[float, int, int]] = []
        self._reservation: _Reservation | None = None
        # The queue, as columns, so that a long one is searched in a few array operations.
        self._queued: list[int] = []
        self._cores, self._memory = np.zeros((2, len(attempts)), np.int32)
        self._walltime = np.zeros(len(attempts))
        self._head = 0

    def run(self) -> Floats:
        attempts, ends = self._attempts, self._ends
        arrivals = sorted((row[0], index) for index, row in enumerate(attempts) if not math.isnan(row[0]))[::-1]
        while arrivals or ends:
            now = min(events[place][0] for events, place in ((arrivals, -1), (ends, 0)) if events)
            first_new, freed = len(self._queued), set()
            while ends and ends[0][0] == now:
                _, index, node = heapq.heappop(ends)
                self._nodes.release(node, self._holding(index))
                freed.add(node)
                if index + 1 < len(attempts) and math.isnan(attempts[index + 1][0]):
                    self._enqueue(index + 1)
            while arrivals and arrivals[-1][0] == now:
                self._enqueue(arrivals.pop()[1])
            self._schedule(now, freed, first_new)
        return self._starts

    def _schedule(self, now: float, freed: set[int], first_new: int) -> None:
        tail, before = len(self._queued), self._reservation
        if freed or self._head >= first_new:
            self._start_in_order(now)
            self._reservation = None
        if not self._backfills or self._head >= tail:
            return
        self._reservation = self._reservation or self._nodes.reserve(self._cores[self._head], self._memory[self._head])
        # No waiting job fitted anywhere before, so only a node that has more to offer now is worth a search.
        if before and before != self._reservation:
            freed |= {before.node, self._reservation.node}
        waiting = np.arange(0)
        if self._head < first_new and freed:
            waiting = self._head + np.flatnonzero(self._fit_on(freed, slice(self._head, first_new), now))
        while len(waiting):
            self._backfill(int(waiting[0]), now)
            waiting = waiting[1:][self._fit_on(freed, waiting[1:], now)]
        for place in range(max(first_new, self._head + 1), tail):
            self._backfill(place, now)

    def _start_in_order(self, now: float) -> None:
        while self._head < len(self._queued):
            if self._cores[self._head] != _STARTED:
                node = self._nodes.first_fit(self._cores[self._head], self._memory[self._head])
                if node is None:
                    return
                self._start(self._head, node, now)
            self._head += 1

    def _fit_on(self, nodes: set[int], places: Any, now: float) -> NDArray[np.bool_]:
        assert self._reservation
        reserved, time, spare_cores, spare_memory = self._reservation
        cores, memory = self._cores[places], self._memory[places]
        fit = np.zeros(len(cores), bool)
        for node in nodes:
            if free_cores := int(self._nodes.free_cores[node]):
                here = (cores <= free_cores) & (memory <= int(self._nodes.free_memory[node]))
                if node == reserved:
                    here &= (self._walltime[places] <= time - now) | ((cores <= spare_cores) & (memory <= spare_memory))
                fit |= here
        return fit

    def _backfill(self, place: int, now: float) -> None:
        assert self._reservation
        reserved, time, spare_cores, spare_memory = self._reservation
        _, walltime, memory, cores, _ = self._attempts[self._queued[place]]
        ends_in_time = walltime <= time - now
        harmless = ends_in_time or (cores <= spare_cores and memory <= spare_memory)
        node = self._nodes.first_fit(cores, memory, but=None if harmless else reserved)
        if node is not None:
            self._start(place, node, now)
            if node == reserved and not ends_in_time:
                self._reservation = _Reservation(reserved, time, spare_cores - cores, spare_memory - memory)

    def _enqueue(self, index: int) -> None:
        place = len(self._queued)
        _, self._walltime[place], self._memory[place], self._cores[place], _ = self._attempts[index]
        self._queued.append(index)

    def _start(self, place: int, node: int, now: float) -> None:
        index = self._queued[place]
        self._starts[index], self._cores[place] = now, _STARTED
        self._nodes.take(node, self._holding(index))
        heapq.heappush(self._ends, (now + self._attempts[index][4], index, node))

    def _holding(self, index: int) -> tuple[float, int, int]:
        _, walltime, memory, cores, _ = self._attempts[index]
        return float(self._starts[index]) + walltime, cores, memory
