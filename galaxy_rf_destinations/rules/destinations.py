"""Galaxy passes arguments by these names, and a site's own rule may call these functions."""

from typing import Any

from galaxy_rf_destinations.galaxy import rule


def tailor(app: Any, job: Any, tool: Any, job_wrapper: Any, referrer: Any) -> Any:
    """For a dynamic environment with the parameters `config_file` and `environment`."""
    return rule.tailored(app, job_wrapper, job, referrer)


def retry(app: Any, job: Any) -> Any:
    """Sends a job that release 0.1 lowered back to its own environment. A missing rule would stall its handler."""
    params = job.destination_params or {}
    return rule.environment_named(app, params.get("rf_dispatcher") or (params.get("rf_plan") or {}).get("home"))
