"""A site that is still wired as release 0.1's guide said."""

import pytest
import yaml
from in_process_galaxy import asked, our_rule, tpv_dispatcher
from sites import record

from galaxy_rf_destinations.history.labels import measure, site_allocation
from galaxy_rf_destinations.history.records import read_run

SITES_OWN = {"walltime": 72 * 3600, "memory": 32768}
CAUSES = {"walltime_reached": "walltime", "memory_limit_reached": "memory", "any_failure": "unknown"}
TPV_RULES = """
tools: {".*": {cores: 2, mem: 32}}
destinations:
  slurm:
    runner: slurm
    cores: |
      from galaxy_rf_destinations import tpv
      tpv.cores(cores)
    mem: |
      from galaxy_rf_destinations import tpv
      tpv.mem(mem)
    params: {native_specification: "--time=72:00:00 --mem={mem * 1024}"}
"""
FIRST_ATTEMPT = {"walltime_seconds": 600, "memory_mb": 2048, "cores": 1, "environment": "slurm", "after": None}
RECORD = {
    "rf_mode": "enforce",
    "rf_environment": "slurm",
    "rf_plan": {"fallback": [259200, 32768, 1], "limits": [259200, 32768, 1], "home": "slurm", "routes": []},
    "rf_attempts": [FIRST_ATTEMPT],
}


@pytest.fixture(params=["slurm", "tpv"])
def job_conf(request, site):
    heap = 'export _JAVA_OPTIONS="-Xmx$(( ${GALAXY_MEMORY_MB:-$SLURM_MEM_PER_NODE} * 9 / 10 ))m"'
    own = {"runner": "slurm", "native_specification": "--time=72:00:00 --mem=32768", "env": [{"execute": heap}]}
    resubmit = [{"condition": condition, "environment": f"rf_retry_{cause}"} for condition, cause in CAUSES.items()]
    retry = {"runner": "dynamic", "type": "python", "rules_module": "galaxy_rf_destinations.rules", "function": "retry"}
    (site.directory / "tpv.yml").write_text(TPV_RULES)
    environments = {
        "slurm": own,
        "slurm_rf": own | {"resubmit": resubmit},
        "tpv": tpv_dispatcher(tpv_config_files=[str(site.directory / "tpv.yml")]),
        "rf": our_rule(site.config_file, request.param),
        **{f"rf_retry_{cause}": retry | {"cause": cause} for cause in CAUSES.values()},
    }
    runners = {"slurm": {"load": "galaxy.jobs.runners.slurm:SlurmJobRunner"}}
    return yaml.safe_load(
        yaml.safe_dump({"runners": runners, "execution": {"default": "rf", "environments": environments}})
    )


def switch_on(job_conf, site):
    job_conf["runners"]["slurm"] = {
        "load": "galaxy_rf_destinations.runners:SlurmJobRunner",
        "config_file": str(site.config_file),
    }


def test_its_jobs_run_with_the_sites_request_until_the_two_lines_are_changed(galaxy, trained, job_conf):
    destination = galaxy.job().dispatch()
    assert (destination.id, asked(destination)) == ("slurm", SITES_OWN)
    switch_on(job_conf, trained)
    galaxy.start(job_conf)
    destination = galaxy.job().dispatch()
    assert (destination.id, asked(destination)["walltime"] < 3 * 3600) == ("slurm", True)


@pytest.mark.parametrize("switched_on", [False, True])
def test_a_job_that_was_running_on_a_twin_is_retried_with_the_sites_request(galaxy, trained, job_conf, switched_on):
    job = galaxy.job()
    job.dispatch()
    behind_tpv = {"rf_dispatcher": "tpv"} if job_conf["execution"]["environments"]["rf"]["environment"] == "tpv" else {}
    job.row.destination_id = "slurm_rf"
    job.row.destination_params = {"native_specification": "--time=0:10:00 --mem=2048", **RECORD, **behind_tpv}
    galaxy.save(job.row)
    if switched_on:
        switch_on(job_conf, trained)
    galaxy.start(job_conf)
    job.recover()
    retry = job.retry("walltime")
    assert (retry.id, asked(retry)) == ("slurm", SITES_OWN)
    assert job.retry("walltime") is None


def test_check_names_each_leftover(trained, job_conf):
    job_conf["execution"]["environments"]["slurm"]["native_specification"] = "--mem-per-cpu=4000"
    findings = trained.check(job_conf)
    for leftover in (
        "slurm_rf is a twin",
        *(f"rf_retry_{cause} calls function: retry" for cause in CAUSES.values()),
        "tpv.yml calls our tpv.cores or tpv.mem",
        "the Java heap line of slurm",
        "no job would be sized",
    ):
        assert leftover in findings


def test_a_record_of_version_1_still_tells_the_attempts_and_the_sites_request():
    attempts = [FIRST_ATTEMPT, FIRST_ATTEMPT | {"memory_mb": 4096, "after": "memory"}]
    run = read_run(record(1, destination_id="slurm_rf", destination_params=RECORD | {"rf_attempts": attempts}))
    assert (run.destination, [attempt.failure for attempt in run.attempts]) == ("slurm", ["memory", None])
    assert measure(run).needs_over == {"memory": 2048}
    assert site_allocation(run, measure(run)) == SITES_OWN | {"cores": 1}
