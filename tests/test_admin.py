"""init, check and models."""

import pytest
import yaml
from in_process_galaxy import asked
from sites import GB, record

from galaxy_rf_destinations.models import publishing

SITES_JOB_CONF = """\
runners:
  local: {load: "galaxy.jobs.runners.local:LocalJobRunner"}
  drm: {load: "galaxy.jobs.runners.slurm:SlurmJobRunner"}
execution:
  default: normal
  environments:
    local: {runner: local}
    normal: {runner: drm, nativeSpecification: "--time=48:00:00 --mem=16000 -c 8", singularity_enabled: true}
"""


def test_the_block_that_init_prints_wires_a_sites_own_job_conf(galaxy, trained, tmp_path):
    (tmp_path / "job_conf.yml").write_text(SITES_JOB_CONF)
    block = trained.run("init", "--job-conf", tmp_path / "job_conf.yml").stdout
    job_conf = yaml.safe_load(SITES_JOB_CONF.replace("default: normal", "default: rf_normal") + block)
    assert "ERROR" not in trained.check(job_conf)
    (tmp_path / "job_conf.yml").write_text(yaml.safe_dump(job_conf))
    assert trained.run("init", "--job-conf", tmp_path / "job_conf.yml").stdout == ""
    galaxy.start(job_conf)
    job = galaxy.job()
    assert (job.dispatch().id, job.row.destination_params["singularity_enabled"]) == ("normal_rf", True)
    assert asked(job.fail("unknown")) == {"walltime": 48 * 3600, "memory": 16000, "cores": 8}


@pytest.mark.parametrize(
    ("runner", "key"),
    [("slurm", "native_specification"), ("cli", "job_time"), ("pulsar", "submit_native_specification")],
)
def test_init_starts_in_shadow_mode_for_each_runner(site, runner, key):
    site.config_file.unlink()
    block = yaml.safe_load(site.run("init", "--runner", runner).stdout)
    assert key in block["slurm_rf"]
    assert yaml.safe_load(site.config_file.read_text()) == {"data_dir": str(site.data_dir), "mode": "shadow"}


def test_init_keeps_an_existing_configuration(site):
    before = site.config_file.read_text()
    site.run("init")
    assert site.config_file.read_text() == before


def test_checks_exit_code_suits_monitoring(trained, job_conf, site):
    assert trained.run("check").stdout.startswith("OK")
    path = site.directory / "job_conf.yml"
    path.write_text(yaml.safe_dump(job_conf))
    [finding] = trained.json("check", "--job-conf", path, exit_code=1)
    assert "sbatch is not here" in finding["problem"]
    trained.configure(mode="off")
    assert "mode is 'off'" in trained.run("check", exit_code=2).stdout


def test_check_finds_cgroup_metrics_switched_off(trained, job_conf):
    assert "cgroup metrics are off on slurm" in trained.check(job_conf, job_metrics=[{"type": "core"}])
    assert "cgroup" not in trained.check(job_conf, job_metrics=[{"type": "core"}, {"type": "cgroup"}])


def test_check_finds_galaxys_own_walltime(trained, job_conf):
    job_conf["limits"].append({"type": "walltime", "value": "24:00:00"})
    assert "ends jobs at 24 h" in trained.check(job_conf)


def test_check_finds_a_twin_that_has_drifted_and_another_config_file(trained, job_conf):
    job_conf["execution"]["environments"]["slurm"]["docker_enabled"] = True
    job_conf["execution"]["environments"]["rf_slurm"]["config_file"] = "/elsewhere.yml"
    findings = trained.check(job_conf)
    assert "slurm_rf differs from slurm" in findings
    assert "the rule reads /elsewhere.yml" in findings


def test_check_finds_tools_whose_history_exceeds_the_limits(site):
    site.learn(record(n, "hungry", peak=50 * GB + n) for n in range(30))
    assert "hungry (50 GB)" in site.run("check", exit_code=1).stdout


def test_check_finds_stale_and_unreadable_models(trained):
    [version] = publishing.versions(trained.data_dir)
    runs = trained.data_dir / "models/runs"
    (runs / f"{version}.json").rename(runs / f"2020{version[4:]}.json")
    publishing.make_live(trained.data_dir, f"2020{version[4:]}")
    assert "days old" in trained.run("check", exit_code=1).stdout
    for path in (trained.data_dir / "models/files").iterdir():
        path.write_bytes(b"")
    assert "is unusable" in trained.run("check", exit_code=2).stdout


def test_models_lists_the_runs_and_rolls_back(trained):
    assert "no training run before" in trained.run("models", "--rollback", exit_code=1).stderr
    trained.run("train")
    older, newer = publishing.versions(trained.data_dir)
    assert f"{newer}   live" in trained.run("models").stdout
    assert f"{older}   live" in trained.run("models", "--rollback").stdout
    assert f"{newer}   live" in trained.run("models", "--use", newer).stdout
