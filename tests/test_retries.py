"""Retries, through Galaxy's own resubmission code. `make test GALAXY=25.1.3` runs them under the older ordering."""

import itertools
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from in_process_galaxy import asked
from sites import GB, MAPPER

from galaxy_rf_destinations.history import database
from galaxy_rf_destinations.history.labels import measure

HOUR = 3600


def ladder(job, cause):
    """Every attempt of a job that always fails in one way."""
    destinations = [job.dispatch()]
    while destination := job.fail(cause):
        destinations.append(destination)
        assert len(destinations) < 10
    return destinations


def assert_is_the_fallback_at_home(destination):
    assert (destination.id, destination.resubmit) == ("slurm", [])
    assert asked(destination) == {"walltime": 72 * HOUR, "memory": 32768, "cores": 8}


@pytest.mark.parametrize(("cause", "growth", "other"), [("walltime", 4, "memory"), ("memory", 2, "walltime")])
def test_a_kill_brings_more_of_what_ran_out_and_then_the_fallback(galaxy, cause, growth, other):
    first, second, last = ladder(galaxy.job(), cause)
    assert asked(second)[cause] == growth * asked(first)[cause]
    assert asked(second)[other] == asked(first)[other]
    assert_is_the_fallback_at_home(last)


@pytest.mark.parametrize("cause", ["unknown", "tool"])
def test_an_unexplained_failure_gets_one_run_at_the_fallback(galaxy, cause):
    _, last = ladder(galaxy.job(), cause)
    assert_is_the_fallback_at_home(last)


@pytest.mark.parametrize("cause", ["walltime", "memory", "unknown"])
def test_a_job_that_we_did_not_lower_is_not_rerun(galaxy, trained, cause):
    assert len(ladder(galaxy.job("new"), cause)) == 1
    trained.configure(mode="shadow")
    assert len(ladder(galaxy.job(), cause)) == 1


def test_two_larger_requests_follow_across_restarts(galaxy, trained, job_conf):
    """Field reports 15 and 16."""
    trained.configure(tools={"read_mapper": {"memory": "2GB"}})
    job = galaxy.job()
    destinations = [job.dispatch()]
    while asked(destinations[-1])["memory"] < 7 * 1024:
        galaxy.start(job_conf)
        job.recover()
        destinations.append(job.fail("memory"))
    assert [asked(destination)["memory"] for destination in destinations] == [2048, 4096, 32768]
    assert all("_JAVA_OPTIONS" in destination.env[0]["execute"] for destination in destinations)


def test_escalation_ends_at_the_sites_limit(galaxy, trained):
    """Field report 17."""
    trained.configure(limits={"max_memory": "200GB"})
    memory = [asked(destination)["memory"] for destination in ladder(galaxy.job(), "memory")]
    assert memory[2:] == [32768, 200 * 1024]


def test_asking_twice_for_one_attempt_gives_one_answer(galaxy):
    """Field report 17."""
    job = galaxy.job()
    job.dispatch()
    retry = galaxy.app.job_config.get_destination("rf_retry_memory")
    answers = [job.wrapper.job_runner_mapper.cache_job_destination(retry).params for _ in range(11)]
    assert answers == [answers[0]] * 11
    assert len(answers[0]["rf_attempts"]) == 2


def test_node_failures_use_up_no_retry(galaxy):
    job = galaxy.job()
    first = asked(job.dispatch())
    for _ in range(4):
        assert asked(job.lose_node()) == first
    assert asked(job.fail("memory"))["memory"] == 2 * first["memory"]


def test_a_retry_needs_neither_configuration_nor_models(galaxy, trained):
    job = galaxy.job()
    first = asked(job.dispatch())
    trained.config_file.write_text("[")
    shutil.rmtree(trained.data_dir)
    assert asked(job.fail("walltime"))["walltime"] == 4 * first["walltime"]


@pytest.mark.parametrize("lost", ["rf_plan", "rf_attempts", "rf_environment"])
def test_a_retry_with_a_damaged_note_goes_home(galaxy, lost):
    job = galaxy.job()
    job.dispatch()
    job.row.destination_params = {key: value for key, value in job.row.destination_params.items() if key != lost}
    destination = job.fail("memory")
    assert (destination.id, destination.resubmit, asked(destination)["memory"]) == ("slurm", [], 32768)


def test_a_job_mapped_afresh_in_the_middle_of_a_retry_does_not_shrink(galaxy):
    job = galaxy.job()
    job.dispatch()
    second = asked(job.fail("memory"))
    assert asked(job.map()) == second


def test_import_reads_failed_attempts_back_as_lower_bounds(galaxy):
    job = galaxy.job()
    first = asked(job.dispatch())
    job.fail("memory")
    job.fail("walltime")
    job.finish(runtime_seconds=4000)
    run = database.find_run(database.database_url(galaxy.database_url), str(job.row.id))
    assert [attempt["after"] for attempt in run.note["rf_attempts"]] == [None, "memory", "walltime"]
    assert measure(run).needs_over == {"memory": first["memory"], "walltime": first["walltime"]}


def add_routes(job_conf):
    environments = job_conf["execution"]["environments"]
    for name, suffix in itertools.product(("short", "large"), ("", "_rf")):
        environments[name + suffix] = environments["slurm" + suffix] | {"native_specification": f"--partition={name}"}
    return [
        {"environment": "short", "max_walltime": "1h", "max_memory": "8GB"},
        {"environment": "slurm"},
        {"environment": "large", "max_walltime": "unlimited", "max_memory": "128GB"},
    ]


def test_each_attempt_goes_to_the_first_environment_that_fits(galaxy, trained, job_conf):
    trained.configure(routing=add_routes(job_conf))
    galaxy.start(job_conf)
    destinations = ladder(galaxy.job(), "walltime")
    assert [destination.id for destination in destinations] == ["short_rf", "slurm_rf", "slurm_rf", "large"]
    assert "--partition=large --time=0:00:00 " in destinations[-1].params["native_specification"]
    assert galaxy.job("new").map().id == "slurm"


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    size=st.sampled_from([None, 0, 1, GB, 30 * GB, 5000 * GB]),
    tool=st.sampled_from([MAPPER, MAPPER, "new"]),
    factor=st.floats(0, 4),
    max_memory=st.sampled_from([32, 64, 1000]),
    fixed=st.sampled_from([{}, {"memory": "100MB"}, {"walltime": "100h"}, {"cores": 2}]),
    routed=st.booleans(),
    events=st.lists(st.sampled_from(["walltime", "memory", "unknown", "tool", "node", "restart"]), max_size=8),
)
def test_any_job_configuration_and_failures_in_galaxy(
    galaxy, trained, job_conf, size, tool, factor, max_memory, fixed, routed, events
):
    routes = add_routes(job_conf)
    limits = {"max_memory": f"{max_memory}GB", "max_walltime": "200h"}
    trained.configure(confidence_factor=factor, limits=limits, tools={"*": fixed}, routing=routes if routed else [])
    galaxy.start(job_conf)
    job = galaxy.job(tool, size)
    destination = job.dispatch()
    for event in itertools.chain(events, ["walltime"] * 5):
        before = asked(destination)
        assert destination.id in job_conf["execution"]["environments"]
        assert before["memory"] <= max_memory * 1024
        assert before["walltime"] <= 200 * HOUR
        if event == "restart":
            galaxy.start(job_conf)
        destination = job.recover() if event == "restart" else job.lose_node() if event == "node" else job.fail(event)
        if destination is None:
            break
        assert all(amount >= before[name] for name, amount in asked(destination).items())
    assert destination is None
    assert before["memory"] >= 32768
    assert before["walltime"] >= 72 * HOUR
