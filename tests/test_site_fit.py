"""What the rule leaves alone, and how it fits a site's runners, limits and users."""

import threading
import time

import pytest
from galaxy import model
from in_process_galaxy import SIMPLE_INPUTS, asked
from sites import GB, MAPPER, record

from galaxy_rf_destinations.models import live

HOUR = 3600
CLI = {"runner": "cli", "job_plugin": "Slurm", "job_partition": "normal", "job_time": "72:00:00", "job_--mem": 32768}
PULSAR = {"runner": "pulsar", "submit_native_specification": "--time=72:00:00 --mem=32768"}
RESOURCE_FORM = """
    <conditional name="__job_resource">
        <param name="__job_resource__select" type="select"><option value="no"/><option value="yes"/></param>
        <when value="no"/>
        <when value="yes">
            <param name="time" type="text"/><param name="memory" type="text"/><param name="processors" type="text"/>
        </when>
    </conditional>
"""


def is_lowered(destination):
    request = asked(destination)
    return request["walltime"] < 72 * HOUR or request["memory"] < 32768


def both(job_conf):
    return [job_conf["execution"]["environments"][name] for name in ("slurm", "slurm_rf")]


def use_runner(job_conf, entry):
    job_conf["runners"] |= {
        "cli": {"load": "galaxy.jobs.runners.cli:ShellJobRunner"},
        "pulsar": {"load": "galaxy.jobs.runners.pulsar:PulsarRESTJobRunner"},
    }
    for environment in both(job_conf):
        del environment["native_specification"]
        environment.update(entry)


def rules(job_conf):
    return both(job_conf)[1]["resubmit"]


UNSAFE = {
    "no static environment slurm_rf": lambda conf: conf["execution"]["environments"].pop("slurm_rf"),
    "resubmit conditions of slurm_rf are []": lambda conf: rules(conf).clear(),
    "no bound on attempt": lambda conf: rules(conf)[0].update(condition="walltime_reached and attempt < 3"),
    "write environment, not destination": lambda conf: rules(conf)[0].update(
        destination=rules(conf)[0].pop("environment")
    ),
    "does not call our retry": lambda conf: rules(conf)[1].update(environment="rf_retry_walltime"),
    "SQUEUE_STATES=all": lambda conf: use_runner(conf, CLI),
    "Pulsar does not resubmit": lambda conf: use_runner(conf, PULSAR),
    "would escape its concurrency limit": lambda conf: conf["limits"].append(
        {"type": "environment_total_concurrent_jobs", "id": "slurm", "value": 2}
    ),
    "give slurm_rf the tag cluster": lambda conf: both(conf)[1].pop("tags"),
}


@pytest.mark.parametrize("reason", UNSAFE)
def test_where_a_kill_might_not_be_retried_nothing_is_lowered(galaxy, trained, job_conf, caplog, monkeypatch, reason):
    monkeypatch.delenv("SQUEUE_STATES", raising=False)
    UNSAFE[reason](job_conf)
    galaxy.start(job_conf)
    for _ in range(3):
        destination = galaxy.job().map()
        assert (destination.id, is_lowered(destination)) == ("slurm", False)
    assert caplog.text.count(reason) == 1
    assert reason in trained.check(job_conf)


def test_the_cli_runner_is_sized_once_it_notices_kills(galaxy, job_conf, monkeypatch):
    monkeypatch.setenv("SQUEUE_STATES", "all")
    use_runner(job_conf, CLI)
    galaxy.start(job_conf)
    destination = galaxy.job().map()
    assert is_lowered(destination)
    assert destination.params["job_partition"] == "normal"


def test_pulsar_requests_are_raised_where_the_limits_allow(galaxy, trained, job_conf):
    use_runner(job_conf, PULSAR | {"submit_native_specification": "--time=72:00:00 --mem=2048"})
    galaxy.start(job_conf)
    trained.configure(limits={"max_memory": "64GB"})
    request = asked(galaxy.job().map())
    assert request["memory"] > 4096
    assert request["walltime"] == 72 * HOUR


def test_a_fixed_java_heap_keeps_the_memory_and_draws_a_warning(galaxy, trained, job_conf, caplog):
    """Field report 12."""
    for environment in both(job_conf):
        environment["env"] = [{"name": "_JAVA_OPTIONS", "value": "-Xmx28g"}]
    galaxy.start(job_conf)
    request = asked(galaxy.job().map())
    assert request["memory"] == 32768
    assert request["walltime"] < HOUR
    assert "fixes the Java heap" in caplog.text
    assert "fixes the Java heap" in trained.check(job_conf)


def test_a_small_estimate_is_raised_to_a_whole_gigabyte(site):
    """Field report 12."""
    site.learn(record(n, peak=300 * 2**20, runtime=3) for n in range(100))
    [line] = site.predict(record(1))
    assert (line["memory_mb"], line["walltime_seconds"], line["source"]["memory"]) == (1024, 300, "model")


def test_the_fallback_and_an_estimate_are_written_in_whole_megabytes(galaxy, trained, job_conf):
    """Field report 2."""
    for environment in both(job_conf):
        environment["native_specification"] = "--partition=normal"
    galaxy.start(job_conf)
    assert "--time=72:00:00 --mem=32768 " in galaxy.job("new").map().params["native_specification"]
    trained.configure(tools={"new": {"memory": "1536.2MB"}})
    assert " --mem=1537 " in galaxy.job("new").map().params["native_specification"]


def test_a_concurrency_limit_counts_lowered_and_other_jobs_together(galaxy, job_conf):
    """Field report 19."""
    job_conf["limits"] = [{"type": "environment_total_concurrent_jobs", "tag": "cluster", "value": 2}]
    galaxy.start(job_conf)
    galaxy.session.query(model.Job).update({"state": "ok"})
    verdicts = []
    for job in (galaxy.job(), galaxy.job("new"), galaxy.job(size=5 * GB)):
        galaxy.handler._JobHandlerQueue__clear_job_count()
        galaxy.handler._JobHandlerQueue__cache_total_job_count_per_destination()
        job.map()
        verdicts.append(galaxy.handler._JobHandlerQueue__check_destination_jobs(job.row, job.wrapper))
        job.dispatch()
    assert verdicts == ["ready", "ready", "wait"]


def test_shadow_mode_records_the_request_and_changes_nothing(galaxy, trained):
    """Field report 14."""
    enforced = galaxy.job().map()
    trained.configure(mode="shadow")
    shadowed, own = galaxy.job().map(), galaxy.app.job_config.get_destination("slurm")
    assert {key: value for key, value in shadowed.params.items() if not key.startswith("rf_")} == own.params
    assert (shadowed.id, shadowed.resubmit, shadowed.params["rf_mode"]) == ("slurm", [], "shadow")
    assert shadowed.params["rf_memory_mb"] == asked(enforced)["memory"]


def test_a_site_can_enforce_for_chosen_tools_or_a_share_of_jobs(galaxy, trained):
    trained.configure(mode="shadow", tools={"read_mapper": {"mode": "enforce"}})
    assert is_lowered(galaxy.job().map())
    assert not is_lowered(galaxy.job(MAPPER.replace("read_mapper", "assembler")).map())
    trained.configure(enforce_share=0.5)
    jobs = [galaxy.job() for _ in range(30)]
    lowered = [is_lowered(job.map()) for job in jobs]
    assert 5 < sum(lowered) < 25
    assert lowered == [is_lowered(job.map()) for job in jobs]


@pytest.mark.parametrize("tool_type", ["interactive", "manage_data", "export_history", "data_source"])
def test_tools_that_must_not_run_twice_are_left_alone(galaxy, trained, tool_type):
    job = galaxy.job()
    galaxy.tools[MAPPER].tool_type = tool_type
    assert job.map().params == galaxy.app.job_config.get_destination("slurm").params
    trained.configure(tools={"read_mapper": {"leave_alone": False}})
    assert is_lowered(job.map())


def test_a_user_defined_tool_borrows_neither_a_model_nor_settings(galaxy, trained):
    trained.configure(tools={"read_mapper": {"memory": "500GB"}})
    job, dynamic_tool = galaxy.job(), model.DynamicTool()
    job.row.dynamic_tool = dynamic_tool
    galaxy.save(job.row, dynamic_tool)
    assert asked(job.map()) == {"walltime": 72 * HOUR, "memory": 32768, "cores": 1}


def test_a_users_choices_are_respected_within_the_limits(galaxy):
    form = {"__job_resource__select": "yes", "__current_case__": 1, "time": "9", "memory": "500", "processors": ""}
    tool = galaxy.tool(MAPPER, SIMPLE_INPUTS + RESOURCE_FORM)
    destination = galaxy.submit(tool, input=galaxy.dataset(GB), mode="fast", **{"__job_resource": form}).map()
    assert (asked(destination)["walltime"], asked(destination)["memory"]) == (9 * HOUR, 32768)
    assert (destination.params["rf_walltime_source"], destination.params["rf_cores_source"]) == ("user", "model")


def test_a_tools_declared_minimums_are_respected_within_the_limits(galaxy):
    declared = '<resource type="ram_min">20000</resource><resource type="cores_min">99</resource>'
    request = asked(galaxy.job(more=f"<requirements>{declared}</requirements>").map())
    assert (request["memory"], request["cores"]) == (20000, 8)


def test_a_hung_mount_costs_the_handler_one_deadline(galaxy, mocker, monkeypatch):
    released, waits = threading.Event(), mocker.spy(threading.Thread, "join")
    mocker.patch.object(live, "load_config", side_effect=lambda path: released.wait())
    monkeypatch.setattr(live, "READ_DEADLINE_SECONDS", 0.05)
    try:
        assert [is_lowered(galaxy.job().map()) for _ in range(5)] == [False] * 5
        assert waits.call_count == 1
    finally:
        mocker.stopall()
        released.set()
        time.sleep(0.05)
