"""A tool's trained model, and the site-wide calibration that turns its evidence into bounds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from galaxy_rf_destinations.core.resources import Amounts, Resource
from galaxy_rf_destinations.models.features import Encoder
from galaxy_rf_destinations.models.forest import Floats, Forest
from galaxy_rf_destinations.models.prediction import FACTORS, Conditions, interpolate

# Beyond the sizes seen, a request grows at least with the square root of the input.
LEAST_GROWTH = 0.5
BORROWED = "borrowed memory"  # among the calibrations
_TWO_SD = FACTORS.index(2.0)


class Evidence(NamedTuple):
    """All that the calibration knows of a job. It is on a log scale, and names no tool, so tools can share one."""

    expected: float  # the forest's mean use; the next five are relative to it
    typical: float  # its geometric mean, which runs that ended early drag down
    size_median: float
    size_high: float
    tool_high: float
    users_latest: float
    between_trees: float
    within_leaves: float
    users_runs: float
    history: float
    beyond_largest: float
    forest_miss: float  # how far later runs came in above the forest
    forest_loss: float  # how well it did on them
    percentile_loss: float  # and how well the percentile by size did


class SizeCurve(NamedTuple):
    """The simple rule that a forest has to beat: percentiles of use among runs of similar input size."""

    sizes: list[float]
    median: list[float]
    high: list[float]
    slope: float

    def at(self, size: float) -> tuple[float, float]:
        rise = self.slope * max(size - self.sizes[-1], 0.0)
        return interpolate(size, self.sizes, self.median) + rise, interpolate(size, self.sizes, self.high) + rise


@dataclass(frozen=True)
class Estimator:
    """One tool's use of one resource."""

    encoder: Encoder
    forest: Forest  # its statistics: the mean, its square, the variance, and the mean before taking logs
    curve: SizeCurve
    percentiles: list[float]  # of all runs, at each of FACTORS
    largest_size: float
    users: dict[str, tuple[float, int]]  # by token: their last runs against the curve, and how many those are
    runs: int
    bursts: int  # a user's runs of one day count as one
    track_record: tuple[float, float, float]
    conditions: Conditions
    importances: list[float]  # of the encoder's features: their shares of the variance that the forest explains
    borrowed: bool = False  # from another site, whose calibration came with it

    @cached_property
    def log_ceilings(self) -> Floats:
        """A tool's parallelism has no long tail, so the most seen, plus a margin, is enough up to a factor of 2."""
        margins = [math.log1p(max(factor, 0) / self.runs) if factor <= 2 else math.inf for factor in FACTORS]
        return np.array(margins) + self.percentiles[-1]

    def evidence(self, statistics: Sequence[float], size: float, user: str) -> Evidence:
        """For one job, from the forest's statistics for it."""
        mean, square, variance, unlogged = statistics
        size = self.curve.sizes[0] if math.isnan(size) else size
        beyond = max(size - self.largest_size, -3.0)
        median, high = self.curve.at(size)
        inside = math.log(unlogged)
        expected = inside + max(self.curve.slope, LEAST_GROWTH) * beyond if beyond > 0 else inside
        offset, count = self.users.get(user, (expected - median, 0))
        return Evidence(
            expected,
            mean - inside,
            median - expected,
            high - expected,
            self.percentiles[_TWO_SD] - inside,
            median + offset - expected,
            math.sqrt(max(square - mean * mean, 0.0)),
            math.sqrt(variance),
            count,
            math.log(self.bursts),
            beyond,
            *self.track_record,
        )


@dataclass(frozen=True)
class Calibration:
    """Learned from how later runs turned out, across all of a site's tools."""

    forest: Forest  # Evidence -> how far above `expected` each bound lies
    edges: Floats  # between small, middling and large expectations
    corrections: Floats  # for each of those, at each of FACTORS


@dataclass(frozen=True)
class ToolModel:
    estimators: dict[Resource, Estimator]
    usual: Amounts
    saturated: tuple[Resource, ...]
    needs_inputs: bool
