"""What TPV files written for release 0.1 call. They change nothing, but TPV would fail every job without them."""


def cores(sites_own: float | None) -> float | None:
    return sites_own


mem = cores
