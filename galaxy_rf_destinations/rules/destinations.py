"""Galaxy passes arguments by these names."""

from typing import Any

from galaxy_rf_destinations.galaxy import rule


def tailor(app: Any, job: Any, tool: Any, job_wrapper: Any, referrer: Any) -> Any:
    """For a dynamic environment with the parameters `config_file` and `environment`."""
    return rule.first_attempt(app, job, tool, job_wrapper, referrer)


def retry(app: Any, job: Any, job_wrapper: Any, referrer: Any) -> Any:
    """For the dynamic environments that a twin's retry rules name, each with its `cause`."""
    return rule.next_attempt(app, job, job_wrapper, referrer)
