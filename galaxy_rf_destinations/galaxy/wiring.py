"""The names by which job_conf.yml loads us, and the runners that lead to Slurm."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from galaxy_rf_destinations.schedulers.slurm import Dialect

RULES_MODULE = "galaxy_rf_destinations.rules"
RUNNERS_MODULE = "galaxy_rf_destinations.runners"

_OUR_CLASSES: dict[Dialect, str] = {"drmaa": "SlurmJobRunner", "cli": "ShellJobRunner"}
_GALAXYS_MODULES: dict[str, Dialect] = {"slurm": "drmaa", "drmaa": "drmaa", "cli": "cli", "pulsar": "pulsar"}


class RunnerKind(NamedTuple):
    dialect: Dialect | None  # None: it does not submit to Slurm
    is_ours: bool = False

    @property
    def our_load(self) -> str | None:
        """The `load` of our runner for it, if there is one."""
        name = _OUR_CLASSES.get(self.dialect) if self.dialect else None
        return name and f"{RUNNERS_MODULE}:{name}"


@lru_cache
def runner_kind(load: str) -> RunnerKind:
    for dialect in _OUR_CLASSES:
        if load == RunnerKind(dialect).our_load:
            return RunnerKind(dialect, is_ours=True)
    return RunnerKind(_GALAXYS_MODULES.get(load.partition(":")[0].removeprefix("galaxy.jobs.runners.")))


def calls_our_rule(params: Mapping[str, Any], function: str = "tailor") -> bool:
    return params.get("rules_module") == RULES_MODULE and params.get("function") == function
