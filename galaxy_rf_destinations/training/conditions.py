"""How cores and hardware change a tool's use, judged only between runs of nearly the same input size."""

from collections.abc import Sequence

import numpy as np

from galaxy_rf_destinations.models.forest import Floats
from galaxy_rf_destinations.models.prediction import Conditions

_SIZE_STEP = 0.35  # about 1.4 times
_SHARES = np.linspace(0, 1, 51)
_LEAST_SLOWNESS = 0.15
_STANDARD_ERRORS = 3
_MOST_ENVIRONMENTS = 30


def fit_conditions(
    log_use: Floats,
    weights: Floats,
    sizes: Floats,
    cores: Floats,
    environments: Sequence[str],
    prior: Conditions,
) -> Conditions:
    """The prior's share stands where the runs cannot tell. Pass one environment to leave hardware out."""
    _, bucket = np.unique(np.nan_to_num(sizes) // _SIZE_STEP, return_inverse=True)
    bucket_weights = np.bincount(bucket, weights)

    def within_buckets(values: Floats) -> Floats:
        centred: Floats = (values - (np.bincount(bucket, weights * values) / bucket_weights)[bucket]) * weights**0.5
        return centred

    names, place = np.unique(environments, return_inverse=True)
    presence = np.bincount(place, weights) / weights.sum()
    compared = [index for index in np.argsort(-presence)[:_MOST_ENVIRONMENTS] if names[index]]
    hardware = np.column_stack([within_buckets((place == index) * 1.0) for index in compared] or [0 * weights])
    inverse = np.linalg.inv(hardware.T @ hardware + np.eye(hardware.shape[1]))

    def fit(share: float) -> tuple[float, Floats]:
        target = within_buckets(log_use - np.log(1 - share + share * (cores / prior.usual_cores) ** prior.direction))
        effects = inverse @ (hardware.T @ target)
        return float(((target - hardware @ effects) ** 2).sum() + effects @ effects), effects

    share = prior.scaling_share
    if np.ptp(cores):
        share = float(min(_SHARES, key=lambda tried: fit(tried)[0] + 0.1 * (tried - prior.scaling_share) ** 2))
    error, effects = fit(share)

    slowness = {}
    if len(compared) > 1:
        effects -= np.average(effects, weights=presence[compared])
        noise = np.sqrt(error / weights.sum() / np.maximum((hardware**2).sum(axis=0), 1e-9))
        if (np.abs(effects) > np.maximum(_STANDARD_ERRORS * noise, _LEAST_SLOWNESS)).any():
            slowness = dict(zip(names[compared].tolist(), effects.tolist(), strict=True))
            slowness[""] = float(effects[presence[compared] >= min(0.1, presence[compared].max())].max())
    cheapest = cores.min() if prior.direction > 0 else cores.max()
    return prior._replace(scaling_share=share, cheapest_cores=int(cheapest), slowness=slowness)
