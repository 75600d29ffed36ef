"""Where a job may run and how far it may grow: all that a retry needs, fixed at the first attempt."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from galaxy_rf_destinations.core.jobs import RESOURCES, Cause, Resource, Resources

GROWTH: dict[Resource, int] = {"walltime": 4, "memory": 2}


class Route(NamedTuple):
    environment: str
    limits: Resources
    held: tuple[Resource, ...] = ()  # may not go below the fallback there


class Attempt(NamedTuple):
    resources: Resources
    environment: str
    after: Cause | None = None  # how the attempt before it failed


class Plan(NamedTuple):
    fallback: Resources
    limits: Resources
    home: str  # the site's own environment for the job
    routes: tuple[Route, ...]  # the last one fits anything within the limits

    def is_lowered(self, request: Resources) -> bool:
        return not request.covers(self.fallback)

    def place(self, request_on: Callable[[Route], Resources]) -> Attempt:
        """The first route that fits. A job that we did not lower stays at home if it fits there."""
        first: Attempt | None = None
        for route in self.routes:
            request = request_on(route)
            if route.limits.covers(request):
                attempt = Attempt(request, route.environment)
                if route.environment == self.home or (first is None and self.is_lowered(request)):
                    return attempt
                first = first or attempt
        assert first is not None
        return first

    def may_retry(self, attempts: Sequence[Attempt]) -> bool:
        """Whether the latest attempt runs under our retry list. The ladder is finite, so this ends."""
        request, _, cause = attempts[-1]
        if self.is_lowered(request):
            return True
        held = next(route.held for route in self.routes if route.environment == attempts[-1].environment)
        if cause is None or cause == "unknown" or len(held) == len(RESOURCES):
            return False
        return request.amounts()[cause] < self.limits.amounts()[cause]

    def escalate(self, attempts: Sequence[Attempt], cause: Cause) -> Attempt:
        """More of what ran out: one step, then at least the fallback, then the limit."""
        amounts, fallback, limits = attempts[-1].resources.amounts(), self.fallback.amounts(), self.limits.amounts()
        if cause != "unknown":
            grown = amounts[cause] * GROWTH[cause]
            ladder = (grown, max(grown, fallback[cause]), limits[cause])
            earlier_kills = sum(attempt.after == cause for attempt in attempts)
            amounts[cause] = min(ladder[min(earlier_kills, 2)], limits[cause])
        # With no more of it to give, a further retry would be of no use: make this attempt the last.
        exhausted = cause == "unknown" or amounts[cause] == limits[cause]

        def request_on(route: Route) -> Resources:
            raised = RESOURCES if exhausted else route.held
            return Resources.of(amounts | {name: max(amounts[name], fallback[name]) for name in raised})

        return self.place(request_on)._replace(after=cause)
