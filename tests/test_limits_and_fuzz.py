"""Our own parsers give a value or an InputError, whatever they are given."""

import json
from contextlib import suppress

from galaxy import model
from hypothesis import given, settings
from hypothesis import strategies as st
from in_process_galaxy import asked
from sites import MAPPER, record

from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import Job
from galaxy_rf_destinations.core.units import UNLIMITED, parse_duration, parse_size
from galaxy_rf_destinations.history.labels import measure
from galaxy_rf_destinations.history.records import METRICS, read_run
from galaxy_rf_destinations.models.features import Encoder, read_features
from galaxy_rf_destinations.schedulers import slurm


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=10).map("".join)


SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False) | st.text(max_size=8)
KEYS = st.sampled_from(["values", "src", "name", "size", "extension", "rf_mode", "rf_attempts", "job_time", *METRICS])
JSON = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS | st.text(max_size=3), inner, max_size=3),
    max_leaves=12,
)


@settings(max_examples=500)
@given(made_of(*"0159:-. ", "72", "00", "h", "min", "d", "GB", "Ti", "e9", "²", "٣", "unlimited"))
def test_durations_and_sizes(text):
    for parse in (parse_duration, parse_size):
        with suppress(InputError):
            assert 0 < parse(text) <= UNLIMITED


@settings(max_examples=500)
@given(made_of(" --time=", " --mem=", " --mem-per-cpu ", " -c", " -n ", " -t", " -p big", *"019:-G= ", "\n", "²"))
def test_a_native_specification_is_refused_or_rewritten_to_exactly_our_request(text):
    params, request = {"native_specification": text}, {"walltime": 5400, "memory": 3000, "cores": 3}
    try:
        kept = slurm.read_request(params, "drmaa").kept
    except InputError:
        return
    if not kept:
        assert slurm.read_request(slurm.with_amounts(params, "drmaa", request), "drmaa").stated == request


@settings(max_examples=300)
@given(st.dictionaries(st.text(max_size=4), JSON, max_size=4))
def test_any_parameters_become_numbers_that_a_forest_can_compare(parameters):
    features = read_features(Job(1, "tool", parameters=parameters))
    assert not (abs(Encoder(list(features), {}).encode([features])) == float("inf")).any()


@settings(max_examples=500)
@given(
    st.dictionaries(
        st.sampled_from([*record(1), "parameters", "destination_params", "info", "update_time"]), JSON, max_size=2
    )
)
def test_any_record_is_refused_or_measured(fields):
    with suppress(InputError):
        assert all(amount > 0 for amount in measure(read_run(record(1) | fields)).used.values())


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


def test_beyond_the_limits_a_file_is_refused_and_a_job_gets_the_fallback(trained):
    within, beyond = trained.predict(*(record(1, MAPPER, parameters=nested(depth)) for depth in (32, 33)))
    assert (within["source"]["walltime"], beyond["source"]["walltime"]) == ("model", "fallback")
    path = trained.write([record(1), record(2, parameters={"text": "x" * 17 * 2**20})])
    assert "line 2 is longer than the limit" in trained.run("import", path, exit_code=1).stderr
    path.write_text(
        json.dumps(record(3)) + '\n{"id": 4, "tool_id": "a", "parameters": ' + '{"a":' * 300 + "1" + "}" * 301
    )
    result = trained.run("import", path, exit_code=1)
    assert ("1 new jobs" in result.stdout, "line 2: " in result.stderr) == (True, True)


def test_beyond_the_limits_a_live_job_gets_the_fallback(galaxy):
    for value in (json.dumps(nested(40)), json.dumps({str(n): n for n in range(100_001)}), "1" * 17 * 2**20):
        job = galaxy.job()
        job.row.parameters.append(model.JobParameter("huge", value))
        assert asked(job.sized())["memory"] == 32768
        galaxy.session.rollback()
