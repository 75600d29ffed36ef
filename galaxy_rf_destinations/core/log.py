"""The log of a process that sizes thousands of jobs an hour, and must not repeat itself for each."""

import logging
import time

from galaxy_rf_destinations.core.errors import InputError

log = logging.getLogger("galaxy_rf_destinations")

REPEAT_AFTER_SECONDS = 3600.0

_warned_at: dict[str, float] = {}


def warn(message: str, error: Exception | None = None, *, level: int = logging.WARNING) -> None:
    """Logs each distinct message at most once an hour. An error that is not the admin's to fix gets a traceback."""
    if error is not None:
        message = f"{message}: {error}"
    now = time.monotonic()
    if message not in _warned_at or now - _warned_at[message] > REPEAT_AFTER_SECONDS:
        if len(_warned_at) > 20_000:
            _warned_at.clear()
        _warned_at[message] = now
        log.log(level, "%s", message, exc_info=None if isinstance(error, InputError) else error)
