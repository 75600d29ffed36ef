"""For any request, estimate, configuration and sequence of failures, in the params that reach Slurm."""

import itertools
import json
from pathlib import Path
from typing import get_args

from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from galaxy_rf_destinations.config import Config
from galaxy_rf_destinations.core.attempts import Failure
from galaxy_rf_destinations.core.jobs import Job
from galaxy_rf_destinations.core.record import SizingRecord, without_ours
from galaxy_rf_destinations.core.resources import RESOURCES
from galaxy_rf_destinations.galaxy.destinations import read_environment
from galaxy_rf_destinations.galaxy.job_conf import Entry
from galaxy_rf_destinations.models.prediction import FACTORS, Estimate, Prediction
from galaxy_rf_destinations.policy.decision import decide
from galaxy_rf_destinations.policy.ladder import next_attempt
from galaxy_rf_destinations.policy.planning import Dispatch
from galaxy_rf_destinations.schedulers import slurm

WRITTEN = {
    "walltime": st.sampled_from(["30s", "10min", "2h", "72h", "20d", "unlimited"]),
    "memory": st.sampled_from(["100MB", "2GB", "32GB", "1TB"]),
    "cores": st.sampled_from([1, 3, 64]),
}
SIZED = st.lists(st.sampled_from(RESOURCES), unique=True, min_size=1)


def written(*prefixes, **required):
    optional = {prefix + name: values for prefix in prefixes for name, values in WRITTEN.items()}
    return st.fixed_dictionaries(required, optional=optional)


BOUNDED = {
    "fallback": written(""),
    "limits": written("max_") | written("min_"),
    "confidence_factor": st.floats(0, 4),
    "resources": SIZED,
}
TOOL = st.builds(dict.__or__, written(""), st.fixed_dictionaries({}, optional=BOUNDED))
ROUTE = written("max_", environment=st.sampled_from(["home", "home", "short", "large", "absent"]))
SETTINGS = st.fixed_dictionaries(
    {"tools": st.fixed_dictionaries({"tool": st.just({}) | TOOL})},
    optional={
        **BOUNDED,
        "routing": st.lists(ROUTE, max_size=3),
        "vary_cores_share": st.sampled_from([0, 1]),
        "walltime_limit": st.just("when_waiting"),
        "retry_tool_errors": st.booleans(),
    },
)
ESTIMATES = st.floats(-5, 16).map(lambda low: Estimate([low + step for step in FACTORS], 50))
PREDICTIONS = st.builds(
    Prediction,
    estimates=st.dictionaries(st.sampled_from(RESOURCES), ESTIMATES),
    usual=st.fixed_dictionaries({}, optional={"cores": st.integers(1, 16)}),
    out_of_range=st.sampled_from([False, False, True]),
)
OPTIONS = st.tuples(
    st.sampled_from(["", "--time=48:00:00", "-t 0:30:00", "--time=168:00:00", "--time=0:00:00"]),
    st.sampled_from(["", "--mem=3891", "--mem=200000", "--mem=0", "--mem-per-cpu=3900", "--mem-per-cpu=500"]),
    st.sampled_from(["", "-c 8", "--ntasks=1", "--nodes=1 --ntasks=16 --ntasks-per-node=16", "--exclusive -c 4"]),
)
PARAMS = st.builds(
    lambda options, docker: {"native_specification": " ".join(["-p a", *filter(None, options)]), **docker},
    OPTIONS,
    st.sampled_from([{}, {}, {}, {"docker_enabled": True}]),
)
SITES = st.fixed_dictionaries({"home": PARAMS, "short": PARAMS, "large": PARAMS})
FIELD = st.sampled_from(["", "0", "-1", "2", "1e99", "nan", "8G", None])
FORMS = st.none() | st.fixed_dictionaries(
    {"__job_resource__select": st.just("yes")}, optional=dict.fromkeys(("time", "memory", "processors", "ram"), FIELD)
)
FAILURES = st.lists(st.sampled_from(get_args(Failure)) | st.sampled_from(["walltime", "memory"]), min_size=1)


def course(config, prediction, sites, form, failures):
    """The decision, and each attempt with its params, until we let the job go. The record is stored at each step."""
    environments = {name: read_environment(Entry(name, "slurm", params), "drmaa") for name, params in sites.items()}
    dispatch = Dispatch(environments["home"], environments, live=True)
    decision = decide(Job(1, "tool", parameters={"__job_resource": form}), config, prediction, dispatch)
    record, attempts = decision.record(), []
    for failure in itertools.islice(itertools.cycle(failures), 9):
        attempt = record.latest
        params = slurm.with_amounts(sites[attempt.environment], "drmaa", attempt.amounts) | record.params()
        attempts.append((attempt._replace(failure=failure), without_ours(params)))
        record = SizingRecord.read(json.loads(json.dumps(params))).with_latest(attempts[-1][0])
        following = next_attempt(record.plan, record.attempts)
        if following is None:
            return decision, attempts
        record = record.with_next(following)
    raise AssertionError("the retries do not end")


def stated(params):
    return slurm.read_request(params, "drmaa").stated


def option_names(params):
    return {word.partition("=")[0] for word in params["native_specification"].split() if word.startswith("-")}


def has_at_least(amounts, sites_amounts, resource):
    if resource not in sites_amounts:
        return resource not in amounts
    return amounts.get(resource, 0) >= sites_amounts[resource]


def configured(written_settings):
    try:
        return Config(data_dir=Path(), **written_settings)
    except ValidationError:
        return assume(False)


@settings(max_examples=1500)
@given(SETTINGS, PREDICTIONS, SITES, FORMS, FAILURES)
def test_a_failure_that_we_could_have_caused_leads_to_the_sites_request(settings, prediction, sites, form, failures):
    config = configured(settings)
    _, attempts = course(config, prediction, sites, form, failures)
    tool = config.for_tool("tool")
    # A tool's own limit is the admin's word that it shall have less.
    sites_amounts = {
        name: min(amount, tool.own_limits.get(name, amount)) for name, amount in stated(sites["home"]).items()
    }

    def had(attempt, *resources):
        return all(has_at_least(attempt.amounts, sites_amounts, resource) for resource in resources)

    ran = [attempt for attempt, _ in attempts if attempt.failure != "rejected"]
    last, last_params = attempts[-1]
    assert len(attempts) <= 8
    assert all(attempt.failure != "cancelled" for attempt, _ in attempts[:-1])
    if last_params == sites["home"] or any(had(attempt, *RESOURCES) for attempt in ran):
        return
    if last.failure == "rejected":
        assert had(ran[-1], ran[-1].failure, "cores")
    elif last.failure in ("walltime", "memory"):
        assert had(last, last.failure, "cores")
    elif last.failure == "tool":
        assert had(last, "memory", "cores") or not config.retry_tool_errors
    else:
        assert last.failure == "cancelled"


@settings(max_examples=1500)
@given(SETTINGS, PREDICTIONS, SITES, FORMS, FAILURES)
def test_only_what_we_change_is_written_and_in_the_sites_own_form(settings, prediction, sites, form, failures):
    config = configured(settings)
    _, attempts = course(config, prediction, sites, form, failures)
    tool, sites_amounts = config.for_tool("tool"), stated(sites["home"])
    decided_by_admin = {*tool.fixed, *tool.own_fallback, *tool.own_limits, *tool.site_fallback}
    open_to_us = {*prediction.estimates, *decided_by_admin, *(RESOURCES if form else ())}
    open_to_us |= {"cores"} if config.vary_cores_share else set()
    untouched = set(RESOURCES) - (open_to_us & set(tool.resources))
    if "docker_enabled" in sites["home"]:
        untouched |= {"memory", "cores"}

    first, first_params = attempts[0]
    if first.environment == "home":
        for resource in untouched:
            # Memory by the core is rounded to the cores.
            slack = first.amounts.get("cores", 1) if "--mem-per-cpu" in option_names(first_params) else 1
            assert abs(first.amounts.get(resource, 0) - sites_amounts.get(resource, 0)) < (
                slack if resource == "memory" else 1
            )
    if untouched == set(RESOURCES):
        assert [params for _, params in attempts] == [sites["home"]]

    for attempt, params in attempts:
        own = sites[attempt.environment]
        assert stated(params) == attempt.amounts
        assert option_names(own) <= option_names(params)
        assert not {"--mem", "--mem-per-cpu"} <= option_names(params)
        assert (params == own) == (attempt.amounts == stated(own))
        for resource, amount in attempt.amounts.items():
            limit = tool.own_limits.get(resource, tool.site_limits.get(resource, amount))
            given_today = max(sites_amounts.get(resource, 0), stated(own).get(resource, 0))
            assert amount < max(limit, given_today, tool.own_fallback.get(resource, 0)) + 64
