"""No job is lost: real kills, restarts and broken files, under real Galaxy and Slurm."""

import shutil
import time

import pytest

from galaxy_rf_destinations.core.jobs import Resources
from galaxy_rf_destinations.schedulers import slurm as options

FALLBACK = (72 * 60, 32768, 4)


def states(attempts):
    return [attempt[0] for attempt in attempts]


def test_after_import_and_train_the_next_job_is_tailored(stack):
    job = stack.submit("learned", megabytes=1200)
    seen = stack.output(job)
    [(state, minutes, megabytes, cores)] = stack.attempts(job)
    assert state == "COMPLETED"
    assert minutes < 30
    assert 1200 < megabytes < 6000
    assert cores < 4
    assert (seen["GALAXY_SLOTS"], seen["GALAXY_MEMORY_MB"]) == (str(cores), str(megabytes))
    assert seen["_JAVA_OPTIONS"] == f"-Xmx{megabytes * 9 // 10}m"


@pytest.fixture(scope="module")
def overrunning(_stack):
    """Submitted together, as each takes minutes."""
    return {
        "timeout": _stack.submit("one_minute", seconds=110),
        "both": _stack.submit("one_minute", seconds=110, megabytes=1500),
        "always": _stack.submit("capped", seconds=9999),
    }


def test_a_memory_kill(stack, overrunning):
    job = stack.submit("learned", megabytes=6500)
    seen = stack.output(job)
    killed, last = stack.attempts(job)
    assert (killed[0], last) == ("FAILED", ("COMPLETED", *FALLBACK))
    assert (seen["SITE"], seen["_JAVA_OPTIONS"]) == ("configured", f"-Xmx{32768 * 9 // 10}m")  # field report 16


def test_a_timeout(stack, overrunning):
    stack.output(overrunning["timeout"])
    assert [attempt[:3] for attempt in stack.attempts(overrunning["timeout"])] == [
        ("TIMEOUT", 1, 1024),
        ("COMPLETED", 4, 1024),
    ]


def test_a_timeout_and_a_memory_kill_in_turn(stack, overrunning):
    stack.output(overrunning["both"])
    assert states(stack.attempts(overrunning["both"])) == ["TIMEOUT", "FAILED", "COMPLETED"]


def test_a_job_that_always_overruns_stops_at_the_limit_with_a_clear_message(stack, overrunning):
    done = stack.wait(overrunning["always"])
    assert [attempt[:2] for attempt in stack.attempts(overrunning["always"])] == [("TIMEOUT", 1), ("TIMEOUT", 2)]
    output = stack.api(f"datasets/{done['outputs']['output']['id']}")
    assert (done["state"], "maximum allowed job run time" in output["misc_info"]) == ("error", True)


def test_a_restart_before_the_retry_with_and_without_tpv(stack, tmp_path):
    gate = tmp_path / "gate"
    plain, routed = (
        stack.submit(tool, gate=gate.as_posix(), megabytes=6500 if tool == "learned" else 2000)
        for tool in ("learned", "via_tpv")
    )
    for job in (plain, routed):
        assert stack.wait(job, "running")["state"] == "running"
    stack.restart_galaxy()
    gate.touch()
    for job in (plain, routed):
        stack.output(job)
    assert states(stack.attempts(plain)) == ["FAILED", "COMPLETED"]
    assert stack.attempts(routed) == [("FAILED", 36 * 60, 1024, 1), ("COMPLETED", 36 * 60, 3891, 1)]


def test_a_broken_configuration_during_a_retry(stack, tmp_path):
    job = stack.submit("learned", gate=str(tmp_path / "gate"), megabytes=6500)
    assert stack.wait(job, "running")["state"] == "running"
    stack.site.config_file.write_text("data_dir: [")
    (tmp_path / "gate").touch()
    other = stack.submit("learned")
    stack.output(job)
    stack.output(other)
    assert states(stack.attempts(job)) == ["FAILED", "COMPLETED"]


def test_check_asks_slurm(stack):
    galaxy_config = ("--galaxy-config", stack.server.config_file)
    assert stack.site.json("check", *galaxy_config) == []
    stack.site.configure(limits={"max_walltime": "200h"})
    assert "Slurm rejects" in stack.site.run("check", *galaxy_config, exit_code=2).stdout


def test_models_corrupted_and_then_deleted_while_jobs_flow(stack):
    models, jobs = stack.site.data_dir / "models", [stack.submit("learned")]
    stack.wait(jobs[0], "running")
    stack.site.run("train")  # a new run, so that the handler has to read the files again
    for path in (models / "files").iterdir():
        path.write_bytes(b"not a model")
    time.sleep(1)
    jobs.append(stack.submit("learned"))
    stack.wait(jobs[1], "running")
    shutil.rmtree(models)
    jobs.append(stack.submit("learned"))
    for job in jobs:
        stack.output(job)
    assert "Cannot load models" in (stack.server.directory / "uvicorn.log").read_text()


@pytest.mark.parametrize("before", ["--partition=normal", "--ntasks=8 --ntasks-per-node=8 --mem-per-cpu=4000 -t 3-00"])
def test_sbatch_reads_the_drmaa_strings_as_we_mean_them(slurm, before):
    params = options.with_request({"native_specification": before}, "drmaa", Resources(99 * 3600 + 1, 1537, 3))
    job = slurm.run("sbatch", "--parsable", "--hold", *params["native_specification"].split(), "--wrap=true").strip()
    assert slurm.run("squeue", "-h", "-j", job, "-o", "%l %m %C").split() == ["4-03:01:00", "1537M", "3"]
    slurm.run("scancel", job)
