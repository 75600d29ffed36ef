"""Dates as Galaxy, psql and spreadsheets spell them."""

import re
import warnings
from datetime import datetime, timezone

from galaxy_rf_destinations.core.errors import InputError

_EPOCH_SECONDS = re.compile(r"\d{9,10}(\.\d+)?")
_YEAR_FIRST = re.compile(r"\d{4}")


def parse_date(text: str, column: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _parse_other_spelling(text.strip(), column)
    if not 1970 <= moment.year < 2200:
        raise InputError(f"{column} is {text!r:.40}, which is not the time of a job")
    return moment


def _parse_other_spelling(text: str, column: str) -> datetime:
    from dateutil import parser  # rarely needed, and slow to import

    if _EPOCH_SECONDS.fullmatch(text):
        return datetime.fromtimestamp(float(text), timezone.utc)
    fix = "write it as 2024-01-31 16:40:25"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", parser.UnknownTimezoneWarning)
            # Two defaults expose a missing year, month or day; two orders expose 01/02/2024.
            reading = parser.parse(text[:80], default=datetime(1, 1, 1))
            other = parser.parse(text[:80], default=datetime(2, 3, 3), dayfirst=not _YEAR_FIRST.match(text))
    except (ValueError, ArithmeticError, parser.UnknownTimezoneWarning):
        raise InputError(f"{column} is {text!r:.40}, which is not a date with a known zone; {fix}") from None
    if reading != other:
        raise InputError(f"{column} is {text!r:.40}, which can be read as more than one date; {fix}")
    return reading
