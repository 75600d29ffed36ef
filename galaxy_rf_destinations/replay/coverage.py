"""Whether a confidence factor means what it says, among jobs predicted to be small and those predicted to be large."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from galaxy_rf_destinations.config import DEFAULT_FLOORS
from galaxy_rf_destinations.core.resources import RESOURCES, Amounts, Resource, format_amount

LARGE: Amounts = {"walltime": 3600, "memory": 8192, "cores": 4}


class Coverage(NamedTuple):
    resource: Resource
    group: str
    jobs: int
    reached: dict[float, float]  # by factor: the share that used no more than the estimate, before floors and headroom


def coverage_by_group(jobs: NDArray[Any], factors: Sequence[float]) -> list[Coverage]:
    """`jobs` are a backtest's. Those expected well under the floor are left out: their estimate decides nothing."""
    found = []
    for place, resource in enumerate(RESOURCES):
        covering, likely, high = (jobs[name][:, place] for name in ("covering_factor", "likely", "high"))
        counted, edge = ~np.isnan(covering) & (high > DEFAULT_FLOORS[resource]), LARGE[resource]
        for word, members in (("under", counted & (likely < edge)), ("over", counted & (likely >= edge))):
            if members.any():
                reached = {factor: float(np.mean(covering[members] <= factor)) for factor in factors}
                found.append(Coverage(resource, f"{word} {format_amount(resource, edge)}", int(members.sum()), reached))
    return found
