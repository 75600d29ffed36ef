"""The samples in config/, with the real TPV."""

import pytest
import yaml
from galaxy.jobs.mapper import JobMappingException, JobNotReadyException
from galaxy.version import VERSION_MAJOR
from in_process_galaxy import SAMPLES, asked, sample_job_conf

SITES_OWN = {"walltime": 36 * 3600, "memory": 30 * 1024, "cores": 8}


@pytest.fixture
def job_conf(site):
    job_conf = sample_job_conf(site.config_file, "job_conf.tpv.sample.yml")
    if VERSION_MAJOR < "26.1":
        environments = job_conf["execution"]["environments"]
        environments["slurm_rf"]["env"] = [{"name": "_JAVA_OPTIONS", "value": ""}]
        environments["slurm"] = {key: value for key, value in environments["slurm_rf"].items() if key != "resubmit"}
    return job_conf


@pytest.fixture
def edit_tpv(galaxy, job_conf):
    def edit(change):
        rules = yaml.safe_load((SAMPLES / "tpv.sample.yml").read_text())
        change(rules)
        dispatcher = job_conf["execution"]["environments"]["tpv_dispatcher"]
        dispatcher.pop("tpv_config_files", None)
        dispatcher["tpv_configs"] = [rules]
        galaxy.start(job_conf)

    return edit


def heap(destination):
    return next(entry["value"] for entry in destination.env if entry["name"] == "_JAVA_OPTIONS")


def test_our_estimates_reach_tpvs_expressions_and_its_heap(galaxy):
    destination = galaxy.job().map()
    request = asked(destination)
    assert destination.id == "slurm_rf"
    assert request["walltime"] < 3600
    assert request["memory"] in (7 * 1024, 8 * 1024)
    assert destination.params["rf_memory_mb"] == request["memory"]
    assert heap(destination) == f"-Xmx{request['memory'] // 1024 * 900}m"


def test_the_sites_own_values_are_the_fallback(galaxy):
    destination = galaxy.job(size=None).map()
    assert (destination.id, asked(destination), heap(destination)) == ("slurm", SITES_OWN, "-Xmx27000m")
    assert asked(galaxy.job("new").map()) == {"walltime": 36 * 3600, "memory": 3891, "cores": 1}


def test_retries_survive_a_restart_and_end_at_the_sites_own_values(galaxy, job_conf):
    job = galaxy.job()
    first = asked(job.dispatch())
    galaxy.start(job_conf)
    job.recover()
    second = job.fail("memory")
    assert asked(second) == first | {"memory": 2 * first["memory"]}
    assert VERSION_MAJOR < "26.1" or heap(second) == f"-Xmx{first['memory'] // 512 * 900}m"
    assert asked(job.fail("unknown")) == SITES_OWN
    assert job.fail("memory") is None


def test_without_a_static_twin_nothing_is_lowered(galaxy, trained, job_conf, caplog):
    del job_conf["execution"]["environments"]["slurm_rf"]
    galaxy.start(job_conf)
    destination = galaxy.job().map()
    assert (asked(destination), heap(destination)) == (SITES_OWN, "-Xmx27000m")
    assert "no static environment slurm_rf" in caplog.text
    assert "nothing is lowered behind TPV" in trained.check(job_conf)


def test_nothing_is_lowered_where_tpv_is_called_directly(galaxy, job_conf):
    job_conf["execution"]["default"] = "tpv_dispatcher"
    galaxy.start(job_conf)
    assert asked(galaxy.job().map()) == SITES_OWN


def test_shadow_mode_changes_nothing(galaxy, trained):
    trained.configure(mode="shadow")
    destination = galaxy.job().map()
    assert (destination.id, asked(destination)) == ("slurm", SITES_OWN)
    assert destination.params["rf_memory_mb"] < 8192


def test_what_tpv_does_not_ask_us_for_stays(galaxy, edit_tpv):
    edit_tpv(lambda rules: rules["destinations"]["slurm"].pop("mem"))
    request = asked(galaxy.job().map())
    assert request["memory"] == SITES_OWN["memory"]
    assert request["walltime"] < 3600


def refuse(rule):
    return lambda rules: rules["tools"]["default"].update(rules=[{"if": "True", **rule}])


NOT_READY = {"execute": "from galaxy.jobs.mapper import JobNotReadyException\nraise JobNotReadyException()"}


@pytest.mark.parametrize(
    ("rule", "verdict"), [({"fail": "no"}, JobMappingException), (NOT_READY, JobNotReadyException)]
)
def test_tpvs_own_verdicts_reach_galaxy_except_during_a_retry(galaxy, edit_tpv, rule, verdict):
    running = galaxy.job()
    running.dispatch()
    edit_tpv(refuse(rule))
    with pytest.raises(verdict):
        galaxy.job().map()
    running.recover()
    assert running.fail("memory").id == "slurm_rf"
    destination = running.fail("unknown")
    assert (destination.runner, destination.resubmit, asked(destination)) == ("slurm", [], SITES_OWN)
