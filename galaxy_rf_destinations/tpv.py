"""For the `cores` and `mem` expressions of a TPV destination. See config/tpv.sample.yml."""

from galaxy_rf_destinations.galaxy.behind_tpv import tailored_amount


def cores(sites_own: float | None) -> float | None:
    """Our cores for the job that TPV is mapping, or else the site's own."""
    return tailored_amount("cores", sites_own)


def mem(sites_own: float | None) -> float | None:
    """Our memory in GB for the job that TPV is mapping, or else the site's own."""
    return tailored_amount("memory", sites_own)
