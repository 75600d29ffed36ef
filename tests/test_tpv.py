"""The runner behind the real TPV, whose files are not edited for us."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from galaxy.jobs.mapper import JobMappingException, JobNotReadyException
from in_process_galaxy import asked, our_rule, tpv_dispatcher
from test_retries import ladder

from galaxy_rf_destinations.core.record import without_ours

TPV_FILE = Path(__file__).with_name("tpv.yml")
SITES_OWN = {"walltime": 36 * 3600, "memory": 30 * 1024, "cores": 8}
NOT_READY = {"execute": "from galaxy.jobs.mapper import JobNotReadyException\nraise JobNotReadyException()"}


@pytest.fixture
def rules():
    return yaml.safe_load(TPV_FILE.read_text())


@pytest.fixture(params=["tpv", "rf_tpv"], ids=["runner", "rule"])
def job_conf(request, job_conf, site, rules):
    """A change to `rules` counts from Galaxy's next start."""
    environments = job_conf["execution"]["environments"]
    environments |= {"tpv": tpv_dispatcher(tpv_configs=[rules]), "rf_tpv": our_rule(site.config_file, "tpv")}
    job_conf["execution"]["default"] = request.param
    return job_conf


def env(destination):
    return {entry["name"]: entry["value"] for entry in destination.env}


def test_the_file_passes_tpvs_linter():
    assert subprocess.run([Path(sys.executable).with_name("tpv"), "lint", TPV_FILE], check=False).returncode == 0


def test_what_tpv_has_rendered_follows_our_request(galaxy):
    destination = galaxy.job().dispatch()
    request = asked(destination)
    assert (destination.id, request["walltime"] < 3600, request["memory"] < 8192) == ("cluster", True, True)
    assert env(destination)["_JAVA_OPTIONS"] == f"-Xmx{request['memory']}m -Xms1G"
    assert env(destination)["OMP_NUM_THREADS"] == str(request["cores"])


def test_a_tool_without_a_model_keeps_tpvs_request_and_gets_no_time(galaxy, job_conf, rules):
    rules["destinations"]["cluster"]["params"]["native_specification"] = "--mem={round(mem * 1024)}"
    galaxy.start(job_conf)
    assert without_ours(galaxy.job("new").dispatch().params) == {"native_specification": "--mem=3891"}


def test_cores_that_tpv_renders_from_memory_stay_when_only_memory_is_lowered(galaxy, trained, job_conf, rules):
    rules["tools"]["new"] = {"mem": 32}
    rules["destinations"]["cluster"]["params"]["native_specification"] = (
        "--ntasks={max(int(mem/4), 2)} --mem={mem*1024}"
    )
    trained.configure(tools={"new": {"memory": "2GB"}})
    galaxy.start(job_conf)
    job = galaxy.job("new")
    assert asked(job.dispatch()) == {"memory": 2048, "cores": 8}
    assert "Cores: 8 cores" in trained.run("explain", job.row.id, "--database", galaxy.database_url).stdout


def test_a_clamped_request_is_the_sites_own(galaxy, job_conf, rules):
    """https://github.com/galaxyproject/total-perspective-vortex/issues/40"""
    rules["destinations"]["cluster"]["max_mem"] = 4
    galaxy.start(job_conf)
    [attempt] = ladder(galaxy.job(size=None), "memory")
    assert asked(attempt)["memory"] == attempt.params["rf_attempts"][0]["memory_mb"] == 4096


def test_retries_keep_tpvs_env_across_restarts_and_the_database_holds_none_of_it(galaxy, job_conf):
    job = galaxy.job()
    sites_env, first = env(galaxy.job(size=None).dispatch()), asked(job.dispatch())
    galaxy.start(job_conf)
    job.recover()
    second = job.retry("memory")
    assert asked(second) == first | {"memory": 2 * first["memory"]}
    assert env(second)["_JAVA_OPTIONS"] == f"-Xmx{2 * first['memory']}m -Xms1G"
    assert env(job.lose_node()) == env(second)
    last = job.retry("unknown")
    assert (asked(last), env(last)) == (SITES_OWN, sites_env)
    with closing(sqlite3.connect(galaxy.directory / "galaxy.sqlite")) as database:
        stored = b"".join(params or b"" for (params,) in database.execute("select destination_params from job"))
    assert (b"rf_attempts" in stored, sites_env["TOKEN"].encode() in stored) == (True, False)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text(path.read_text().replace("a-", "b-"))])
def test_if_the_tool_has_touched_what_we_saved_tpv_maps_the_retry(galaxy, damage):
    job = galaxy.job()
    job.dispatch()
    damage(job.directory / "galaxy_rf_destination.json")
    retry = job.retry("memory")
    assert (asked(retry), env(retry)["TOKEN"]) == (SITES_OWN, "a-secret-of-the-site")


def test_tpvs_own_scaling_on_resubmission_starts_only_after_our_retries(galaxy, job_conf, rules):
    scale = "int((job.destination_params or {}).get('SCALE', 0)) + 1"
    rules["tools"][".*/read_mapper/.*"] |= {"mem": f"30 * ({scale})", "params": {"SCALE": "{int(mem / 30)}"}}
    again = {"condition": "memory_limit_reached and attempt < 2", "environment": "tpv"}
    rules["destinations"]["cluster"]["resubmit"] = {"more": again}
    galaxy.start(job_conf)
    memory = [asked(attempt)["memory"] for attempt in ladder(galaxy.job(), "memory")]
    assert memory[1:] == [2 * memory[0], 30 * 1024, 60 * 1024]


@pytest.mark.parametrize(
    ("rule", "verdict"), [({"fail": "no"}, JobMappingException), (NOT_READY, JobNotReadyException)]
)
def test_tpvs_own_verdicts_reach_galaxy_and_hold_up_no_retry(galaxy, job_conf, rules, rule, verdict):
    running = galaxy.job()
    running.dispatch()
    rules["tools"]["default"]["rules"] = [{"if": "True", **rule}]
    galaxy.start(job_conf)
    with pytest.raises(verdict):
        galaxy.job().pick_up()
    running.recover()
    assert asked(running.retry("unknown")) == SITES_OWN
