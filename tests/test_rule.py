"""What only the rule does: standing in front of chosen environments, and routing among them."""

import pytest
from in_process_galaxy import asked, our_rule
from test_retries import HOUR, SITES_OWN, is_the_sites_own, ladder

from galaxy_rf_destinations.core.record import without_ours


@pytest.fixture
def job_conf(job_conf, site):
    del job_conf["runners"]["slurm"]["config_file"]
    job_conf["execution"]["environments"]["rf_slurm"] = our_rule(site.config_file, "slurm")
    job_conf["execution"]["default"] = "rf_slurm"
    return job_conf


def test_the_rule_itself_returns_the_tailored_destination(galaxy):
    assert asked(galaxy.job().pick_up())["walltime"] < HOUR


@pytest.mark.parametrize(
    ("load", "key"),
    [
        ("galaxy.jobs.runners.slurm:SlurmJobRunner", "native_specification"),
        ("galaxy.jobs.runners.pulsar:PulsarRESTJobRunner", "submit_native_specification"),
    ],
)
def test_in_front_of_a_runner_that_is_not_ours_it_changes_nothing_and_says_why(galaxy, job_conf, caplog, load, key):
    job_conf["runners"]["slurm"]["load"] = load
    job_conf["execution"]["environments"]["slurm"] = {"runner": "slurm", key: "--time=72:00:00"}
    galaxy.start(job_conf)
    for _ in range(3):
        params = galaxy.job().dispatch().params
        assert (without_ours(params), params["rf_mode"]) == ({key: "--time=72:00:00"}, "shadow")
        assert "its runner is not ours" in params["rf_reason"]
    assert caplog.text.count("Lowering nothing on slurm: its runner is not ours") == 1


@pytest.mark.parametrize("environment", ["misspelt", "rf_slurm", None])
def test_a_wrong_environment_parameter_still_gives_a_destination(galaxy, trained, job_conf, environment):
    job_conf["execution"]["environments"]["rf_slurm"]["environment"] = environment
    galaxy.start(job_conf)
    assert galaxy.job().pick_up().id == "slurm"
    assert "the environment parameter of rf_slurm" in trained.check(job_conf)


def test_a_sites_resubmit_rule_can_lead_from_a_tag_and_into_our_rule(galaxy, trained, job_conf):
    environments = job_conf["execution"]["environments"]
    environments["slurm"] |= {"tags": ["cluster"], "resubmit": [{"condition": "any_failure", "environment": "rf_big"}]}
    environments["rf_slurm"]["environment"] = "cluster"
    environments |= {"big": {"runner": "slurm", **SITES_OWN}, "rf_big": our_rule(trained.config_file, "big")}
    galaxy.start(job_conf)
    lowered, sites, big = ladder(galaxy.job(), "unknown")
    assert (lowered.id, is_the_sites_own(sites), big.id, without_ours(big.params)) == ("slurm", True, "big", SITES_OWN)


@pytest.fixture
def routed(galaxy, trained, job_conf):
    for name in ("short", "large"):
        job_conf["execution"]["environments"][name] = {"runner": "slurm", "native_specification": f"--partition={name}"}
    galaxy.start(job_conf)
    routing = [
        {"environment": "short", "max_walltime": "1h", "max_memory": "8GB"},
        {"environment": "slurm"},
        {"environment": "large", "max_walltime": "unlimited", "max_memory": "128GB"},
    ]
    return lambda **settings: trained.configure(routing=routing, **settings)


def test_each_attempt_goes_to_the_first_environment_that_fits(galaxy, routed):
    routed()
    destinations = ladder(galaxy.job(), "walltime")
    assert [destination.id for destination in destinations] == ["short", "slurm", "slurm", "large"]
    assert destinations[-1].params["native_specification"] == "--partition=large --time=0:00:00 --mem=32768"
    assert galaxy.job("new").dispatch().id == "slurm"


def test_a_failure_on_another_environment_leads_home(galaxy, routed):
    routed()
    away, home = ladder(galaxy.job(), "tool")
    assert (away.id, is_the_sites_own(home)) == ("short", True)


def test_when_waiting_a_routed_environments_own_limit_still_binds(galaxy, routed):
    routed(walltime_limit="when_waiting")
    job = galaxy.job()
    first = job.dispatch()
    assert (first.id, asked(first)["walltime"], first.params["rf_walltime_seconds"] < HOUR) == ("short", HOUR, True)
    second = job.retry("walltime")
    assert (second.id, asked(second)["walltime"], second.params["rf_walltime_seconds"]) == (
        "slurm",
        72 * HOUR,
        4 * HOUR,
    )


def test_the_runner_alone_never_changes_a_destinations_id(galaxy, trained, job_conf, routed):
    routed()
    job_conf["runners"]["slurm"]["config_file"], job_conf["execution"]["default"] = str(trained.config_file), "slurm"
    galaxy.start(job_conf)
    assert {destination.id for destination in ladder(galaxy.job(), "walltime")} == {"slurm"}
