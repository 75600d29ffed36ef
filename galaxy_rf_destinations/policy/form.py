"""What a user asked for in Galaxy's job resource form."""

from typing import Any, NamedTuple

from galaxy_rf_destinations.config import UserFields
from galaxy_rf_destinations.core.jobs import Job
from galaxy_rf_destinations.core.resources import RESOURCES, Resource
from galaxy_rf_destinations.core.units import HOUR, UNLIMITED

_UNITS: dict[Resource, int] = {"walltime": HOUR, "memory": 1024, "cores": 1}
_USERS_CHOICE = "the user has made a choice in the job resource form"


class Form(NamedTuple):
    chosen: dict[Resource, float]  # for us to ask for
    kept: dict[Resource, str]  # to stay as the site has it, and why


def read_form(job: Job, names: UserFields, by_another_rule: bool) -> Form:
    """A rule of the site's has already turned the form into a request, by its own units and limits."""
    form = Form({}, {})
    filled = _filled_fields(job)
    if not filled:
        return form
    for resource, unit in _UNITS.items():
        if (value := filled.pop(getattr(names, resource), None)) is not None:
            number = _number(value)
            if number is None or by_another_rule:
                form.kept[resource] = _USERS_CHOICE
            else:
                form.chosen[resource] = min(number * unit, UNLIMITED)
    if filled:  # under names that we do not know, so they may stand for anything
        form.kept.update({name: _USERS_CHOICE for name in RESOURCES if name not in form.chosen})
    return form


def _filled_fields(job: Job) -> dict[str, Any]:
    fields, of_workflow = job.parameters.get("__job_resource"), job.parameters.get("__workflow_resource_params__")
    if not isinstance(fields, dict) or str(fields.get("__job_resource__select")).lower() not in ("yes", "true", "1"):
        fields = {}
    if isinstance(of_workflow, dict) and of_workflow:
        fields = fields | {f"workflow {name}": value for name, value in of_workflow.items()}
    return {name: value for name, value in fields.items() if not name.startswith("__") and not _is_blank(value)}


def _is_blank(value: Any) -> bool:
    number = _number(value)
    return not value or not str(value).strip() or (number is not None and not number > 0)


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
