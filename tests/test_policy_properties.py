"""For any estimate, configuration and sequence of failures."""

import itertools
import json
from pathlib import Path

from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from galaxy_rf_destinations.config import Config
from galaxy_rf_destinations.core.jobs import RESOURCES, Job
from galaxy_rf_destinations.models.prediction import FACTORS, Estimate, Prediction
from galaxy_rf_destinations.policy.decision import Circumstances, decide
from galaxy_rf_destinations.policy.note import attempts_in, first_note, plan_in
from galaxy_rf_destinations.schedulers import slurm

WRITTEN = {
    "walltime": st.sampled_from(["30s", "10min", "2h", "72h", "20d", "unlimited"]),
    "memory": st.sampled_from(["100MB", "2GB", "32GB", "1TB"]),
    "cores": st.sampled_from([1, 3, 64]),
}
HELD = st.sampled_from([(), (), ("memory",), RESOURCES])


def written(*prefixes, **required):
    return st.fixed_dictionaries(
        required, optional={prefix + name: values for prefix in prefixes for name, values in WRITTEN.items()}
    )


AMOUNTS = st.fixed_dictionaries(
    {},
    optional={
        "walltime": st.integers(1, 20_000).map(lambda minutes: 60 * minutes),
        "memory": st.integers(1, 10**6),
        "cores": st.integers(1, 32),
    },
)
BOUNDED = {"fallback": written(""), "limits": written("max_") | written("min_"), "confidence_factor": st.floats(0, 4)}
TOOL = st.builds(dict.__or__, written(""), st.fixed_dictionaries({}, optional=BOUNDED))
SETTINGS = st.fixed_dictionaries(
    {"tools": st.fixed_dictionaries({"tool": TOOL})},
    optional={
        **BOUNDED,
        "routing": st.lists(
            written("max_", environment=st.sampled_from(["home", "short", "large", "absent"])), max_size=3
        ),
        "vary_cores_share": st.sampled_from([0, 1]),
    },
)
PREDICTIONS = st.builds(
    Prediction,
    estimates=st.dictionaries(
        st.sampled_from(RESOURCES), st.floats(-5, 25).map(lambda low: Estimate([low + step for step in FACTORS], 50))
    ),
    usual=st.fixed_dictionaries({}, optional={"cores": st.integers(1, 16)}),
    out_of_range=st.booleans(),
)
CIRCUMSTANCES = st.builds(
    Circumstances,
    environment=st.just("home"),
    stated=AMOUNTS,
    minimums=AMOUNTS.map(lambda amounts: {name: amounts[name] for name in amounts if name != "walltime"}),
    held=st.fixed_dictionaries({"home": HELD, "short": HELD, "large": HELD}),
)
USER_CHOICES = st.fixed_dictionaries(
    {"__job_resource__select": st.sampled_from(["yes", "no"])},
    optional=dict.fromkeys(
        ("time", "memory", "processors"), st.sampled_from(["", "0", "-1", "2", "1e99", "nan", None])
    ),
)


@settings(max_examples=600)
@given(
    SETTINGS,
    PREDICTIONS,
    CIRCUMSTANCES,
    USER_CHOICES,
    st.lists(st.sampled_from(["walltime", "memory", "unknown"]), min_size=1),
)
def test_requests_are_valid_never_shrink_stay_within_the_limits_and_end_at_the_fallback(
    written_settings, prediction, circumstances, choices, failures
):
    try:
        config = Config(data_dir=Path(), **written_settings)
    except ValidationError:
        assume(False)
    decision = decide(Job(1, "tool", parameters={"__job_resource": choices}), config, prediction, circumstances)
    note = json.loads(json.dumps(first_note(decision)))
    plan, attempts, causes = plan_in(note), attempts_in(note), itertools.cycle(failures)
    while plan.may_retry(attempts):
        attempts.append(plan.escalate(attempts, next(causes)))
        assert len(attempts) <= 7
        assert attempts[-1].resources.covers(attempts[-2].resources)
        assert attempts[-1].resources != attempts[-2].resources

    tool = config.for_tool("tool")
    fallback = plan.fallback.amounts()
    assert attempts[-1].resources.covers(plan.fallback)
    for name, stated in circumstances.stated.items():
        assert fallback[name] == stated or name in tool.own_fallback | tool.own_limits
    for request, environment, _ in attempts:
        params = slurm.with_request({}, "drmaa", request)
        assert slurm.stated_resources(params, "drmaa") == request.amounts()
        for name, amount in request.amounts().items():
            assert amount <= tool.own_limits.get(name, max(tool.site_limits.get(name, amount), fallback[name]))
            assert amount >= fallback[name] or name not in circumstances.held[environment]
