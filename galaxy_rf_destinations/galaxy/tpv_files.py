"""The destinations in TPV's files, as far as they can be told without running a job through TPV."""

import re
from typing import Any, NamedTuple

from galaxy_rf_destinations.config import read_yaml
from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.galaxy.job_conf import Entry, JobConf

_EXPRESSION = re.compile(r"\{[^{}]*\}")


class Rules(NamedTuple):
    name: str
    content: dict[str, Any]


def is_url(source: object) -> bool:
    return isinstance(source, str) and "://" in source


def local_rules(job_conf: JobConf, dispatcher: Entry) -> list[Rules]:
    """A file at a URL is not downloaded."""
    found = []
    for source in dispatcher.tpv_sources:
        if isinstance(source, dict):
            found.append(Rules(dispatcher.id, source))
        elif not is_url(source):
            content = read_yaml(job_conf.find(str(source))) or {}
            if not isinstance(content, dict):
                raise InputError(f"{source} is not a TPV file")
            found.append(Rules(str(source), content))
    return found


def tpv_destinations(job_conf: JobConf, dispatcher: Entry) -> list[Entry]:
    """Each expression in their params stands as 1. One that inherits its runner from a URL has none."""
    entries: dict[str, dict[str, Any]] = {}
    default = None
    for name, content in local_rules(job_conf, dispatcher):
        try:
            default = (content.get("global") or {}).get("default_inherits") or default
            for key, entry in (content.get("destinations") or {}).items():
                entries[key] = _over(entry or {}, entries.get(key, {}))
        except (AttributeError, TypeError) as error:
            raise InputError(f"{name} is not laid out as TPV expects ({error!r})") from None

    destinations = []
    for key, entry in entries.items():
        if str(entry.get("abstract")).lower() != "true":
            whole = _over(_inherited(key, entries), entries.get(default or "", {}))
            params = {name: _with_ones(value) for name, value in whole["params"].items()}
            destinations.append(Entry(key, whole.get("runner"), params))
    return destinations


def _inherited(key: str, entries: dict[str, dict[str, Any]]) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    remaining = dict(entries)  # so that a cycle ends
    while entry := remaining.pop(key, None):
        whole, key = _over(whole, entry), str(entry.get("inherits"))
    return whole


def _over(entry: dict[str, Any], base: dict[str, Any]) -> dict[str, Any]:
    return base | entry | {"params": (base.get("params") or {}) | (entry.get("params") or {})}


def _with_ones(value: Any) -> Any:
    while isinstance(value, str) and _EXPRESSION.search(value):
        value = _EXPRESSION.sub("1", value)
    return value
