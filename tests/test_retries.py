"""Retries, through Galaxy's own handler and resubmission code. `make test GALAXY=25.1.3` has its older ordering."""

import shutil

import pytest
from galaxy.jobs import JobDestination
from in_process_galaxy import asked

from galaxy_rf_destinations.core.record import without_ours
from galaxy_rf_destinations.galaxy import retries
from galaxy_rf_destinations.history import database
from galaxy_rf_destinations.history.labels import measure

HOUR = 3600
SITES_OWN = {"native_specification": "--partition=normal --account=galaxy --time=72:00:00 --mem=32768"}


def ladder(job, failure):
    """Every attempt of a job that always fails in one way."""
    destinations = [job.dispatch()]
    while destination := job.retry(failure):
        destinations.append(destination)
        assert len(destinations) < 10
    assert job.row.state == "error"
    return destinations


def is_the_sites_own(destination):
    return (destination.id, without_ours(destination.params)) == ("slurm", SITES_OWN)


@pytest.fixture
def fixed(trained):
    """Sets fixed amounts for the tool `new`, which has no model."""
    return lambda amounts, **settings: trained.configure(tools={"new": amounts}, **settings)


@pytest.mark.parametrize(("kill", "growth", "other"), [("walltime", 4, "memory"), ("memory", 2, "walltime")])
def test_a_kill_brings_more_of_what_ran_out_and_then_the_sites_request(galaxy, kill, growth, other):
    first, second, last = ladder(galaxy.job(), kill)
    assert asked(second)[kill] == growth * asked(first)[kill]
    assert asked(second)[other] == asked(first)[other]
    assert is_the_sites_own(last)


@pytest.mark.parametrize(
    ("amounts", "failure", "is_rerun"),
    [
        ({"memory": "5GB"}, "unknown", True),
        ({"walltime": "1h"}, "unknown", True),
        ({"memory": "5GB"}, "tool", True),
        ({"walltime": "1h"}, "tool", False),
        ({"memory": "5GB"}, "cancelled", False),
        ({"memory": "5GB"}, "walltime", False),
        ({"walltime": "1h"}, "memory", False),
        ({"cores": 2}, "walltime", True),
    ],
)
def test_only_a_failure_that_we_could_have_caused_is_rerun(galaxy, fixed, amounts, failure, is_rerun):
    fixed(amounts)
    assert [is_the_sites_own(attempt) for attempt in ladder(galaxy.job("new"), failure)] == [False] + [True] * is_rerun


def test_an_admin_can_forgo_the_reruns_of_tool_errors(galaxy, fixed):
    fixed({"memory": "5GB"}, retry_tool_errors=False)
    assert [len(ladder(galaxy.job("new"), failure)) for failure in ("tool", "unknown")] == [1, 2]


@pytest.mark.parametrize("failure", ["walltime", "memory", "unknown"])
def test_a_job_that_we_did_not_change_is_not_rerun(galaxy, trained, failure):
    trained.configure(limits={"max_memory": "1TB", "max_walltime": "200h"})
    assert len(ladder(galaxy.job("new"), failure)) == 1
    trained.configure(mode="shadow")
    assert len(ladder(galaxy.job(), failure)) == 1


def test_a_rejected_request_gives_way_to_the_sites_own(galaxy):
    job = galaxy.job()
    job.pick_up()
    assert not is_the_sites_own(job.submit(rejected=True))
    job.pick_up()
    assert is_the_sites_own(job.submit(rejected=True))
    assert (job.row.state, job.row.info) == ("error", "failure submitting job")


def test_where_more_than_the_sites_request_is_rejected_the_user_hears_of_the_kill(galaxy, fixed):
    fixed({"memory": "20GB"}, limits={"max_memory": "1TB"})
    job = galaxy.job("new")
    job.dispatch()
    job.retry("memory")
    job.fail("memory")
    job.pick_up()
    assert asked(job.submit(rejected=True))["memory"] == 1024 * 1024
    assert (job.row.state, "more memory than it was allocated" in job.output.info) == ("error", True)


def test_two_larger_requests_follow_across_restarts(galaxy, fixed, job_conf):
    """https://github.com/galaxyproject/galaxy/issues/7118 and https://github.com/galaxyproject/galaxy/pull/12852"""
    fixed({"memory": "2GB"})
    job = galaxy.job("new")
    destinations = [job.dispatch()]
    while asked(destinations[-1])["memory"] < 7 * 1024:
        galaxy.start(job_conf)
        job.recover()
        job.fail("memory")
        galaxy.start(job_conf)
        destinations.append(job.dispatch())
    assert [asked(destination)["memory"] for destination in destinations] == [2048, 4096, 32768]
    assert all("_JAVA_OPTIONS" in destination.env[0]["execute"] for destination in destinations)


def test_escalation_ends_at_the_sites_limit(galaxy, trained):
    """https://github.com/usegalaxy-eu/infrastructure-playbook/pull/533"""
    trained.configure(limits={"max_memory": "200GB"})
    memory = [asked(destination)["memory"] for destination in ladder(galaxy.job(), "memory")]
    assert memory[2:] == [32768, 200 * 1024]


def test_node_failures_use_up_no_retry(galaxy):
    job = galaxy.job()
    first = asked(job.dispatch())
    for _ in range(4):
        assert asked(job.lose_node()) == first
    assert asked(job.retry("memory"))["memory"] == 2 * first["memory"]


def test_a_retry_needs_neither_configuration_nor_models(galaxy, trained):
    job = galaxy.job()
    first = asked(job.dispatch())
    trained.config_file.write_text("[")
    shutil.rmtree(trained.data_dir)
    assert asked(job.retry("walltime"))["walltime"] == 4 * first["walltime"]


def test_a_fault_in_our_own_code_still_leads_to_the_sites_request(galaxy, mocker):
    mocker.patch.object(retries, "next_attempt", side_effect=ZeroDivisionError)
    _, last = ladder(galaxy.job(), "memory")
    assert is_the_sites_own(last)


def test_a_restart_just_before_a_retry_is_submitted_leads_to_the_sites_request(galaxy):
    job = galaxy.job()
    job.dispatch()
    job.retry("memory")
    job.row.job_runner_external_id = None
    galaxy.app.toolbox.has_tool = lambda *_, **__: True
    galaxy.handler._check_job_at_startup(job.row)
    galaxy.save(job.row)
    assert (job.row.state, is_the_sites_own(job.dispatch())) == ("new", True)


def test_a_job_that_its_user_has_just_deleted_is_not_revived(galaxy):
    job = galaxy.job()
    job.dispatch()
    job.row.mark_deleted(track_jobs_in_database=False)
    galaxy.save(job.row)
    job.fail("memory")
    assert (job.row.state, job.output.info) == ("deleted", "Job output deleted by user before job completed.")


def test_a_retry_keeps_its_place_under_a_limit_on_jobs_at_once(galaxy, mocker):
    job = galaxy.job()
    job.dispatch()
    mocker.patch.object(type(job.wrapper), "queue_with_limit", return_value=False)
    assert (job.retry("memory").id, job.row.state) == ("slurm", "queued")


def test_a_destination_that_a_rule_gave_no_id_keeps_its_params_across_retries(galaxy, job_conf):
    jobs = galaxy.job(), galaxy.job("new")
    for job in jobs:
        job.pick_up()
        job.wrapper.job_runner_mapper.cached_job_destination = JobDestination(runner="slurm", params=dict(SITES_OWN))
    assert [job.submit().id for job in jobs] == ["galaxy_rf_unnamed", None]
    galaxy.start(job_conf)
    jobs[0].recover()
    assert without_ours(jobs[0].retry("unknown").params) == SITES_OWN


def test_a_timeout_at_the_limit_on_more_cores_is_not_rerun_on_fewer(galaxy, fixed, job_conf):
    fixed({"cores": 8})
    job_conf["execution"]["environments"]["slurm"]["native_specification"] += " -c 4"
    galaxy.start(job_conf)
    assert len(ladder(galaxy.job("new"), "walltime")) == 1


def test_a_lowered_job_that_is_cancelled_is_not_offered_to_the_sites_rules(galaxy, job_conf):
    add_big(galaxy, job_conf, "any_failure")
    assert len(ladder(galaxy.job(), "cancelled")) == 1


def add_big(galaxy, job_conf, condition, **big):
    environments = job_conf["execution"]["environments"]
    environments["slurm"]["resubmit"] = [{"condition": condition, "environment": "big"}]
    environments["big"] = {"runner": "slurm", "nativeSpecification": "--partition=big", **big}
    galaxy.start(job_conf)


def test_our_retries_use_up_none_of_the_sites_attempts(galaxy, job_conf):
    again = [{"condition": "unknown_error and attempt < 3", "environment": "local"}]
    add_big(galaxy, job_conf, "unknown_error and attempt < 2", resubmit=again)
    job = galaxy.job()
    job.dispatch()
    assert job.retry("memory").id == job.retry("memory").id == "slurm"
    on_big = job.retry("unknown")
    assert (on_big.id, asked(on_big)) == ("big", {})
    assert [attempt["environment"] for attempt in on_big.params["rf_attempts"]] == ["slurm"] * 3 + ["big"]
    assert job.retry("unknown").id == "local"


def test_the_sites_rules_come_before_a_step_beyond_its_request(galaxy, fixed, job_conf):
    fixed({"memory": "16GB"}, limits={"max_memory": "1TB"})
    add_big(galaxy, job_conf, "memory_limit_reached")
    assert [attempt.id for attempt in ladder(galaxy.job("new"), "memory")] == ["slurm", "slurm", "big"]
    add_big(galaxy, job_conf, "walltime_reached")
    assert [asked(attempt)["memory"] // 1024 for attempt in ladder(galaxy.job("new"), "memory")] == [16, 32, 1024]


def test_a_sites_rule_that_names_no_environment_repeats_the_sites_request(galaxy, fixed, job_conf):
    fixed({"memory": "5GB"})
    job_conf["execution"]["environments"]["slurm"]["resubmit"] = [{"condition": "attempt < 3"}]
    galaxy.start(job_conf)
    assert [is_the_sites_own(attempt) for attempt in ladder(galaxy.job("new"), "walltime")] == [False, True, True]


def test_a_job_that_ends_keeps_the_request_that_slurm_had(galaxy, fixed, job_conf):
    fixed({"memory": "5GB"})
    add_big(galaxy, job_conf, "memory_limit_reached")
    job = galaxy.job("new")
    ladder(job, "walltime")
    assert "--mem=5120" in job.row.destination_params["native_specification"]
    assert job.row.destination_params["rf_attempts"][0]["failure"] == "walltime"


def test_import_and_explain_read_the_failed_attempts_back(galaxy, trained):
    job = galaxy.job()
    first = asked(job.dispatch())
    job.retry("memory")
    job.retry("walltime")
    job.finish(runtime_seconds=4000)
    run = database.find_run(database.database_url(galaxy.database_url), str(job.row.id))
    assert [attempt["after"] for attempt in run.sizing["rf_attempts"]] == [None, "memory", "walltime"]
    assert measure(run).needs_over == {"memory": first["memory"], "walltime": first["walltime"]}
    assert (
        "on slurm. It ran out of memory."
        in trained.run("explain", job.row.id, "--database", galaxy.database_url).stdout
    )
