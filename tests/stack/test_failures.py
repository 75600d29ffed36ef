"""No job is lost and no output is spoiled: real kills, rejections and cancellations, with and without restarts."""

from typing import NamedTuple

import pytest
from configuration import SECRET
from servers import wait_for

HOURS_72, USUAL_MB = 72 * 60, 32768
HOURS_48, DEFAULT_MB = 48 * 60, 131072  # what the partition two_days gives unasked
USUAL = (HOURS_72, USUAL_MB, 4)
LONGER_THAN_A_MINUTE = 100  # Slurm ends a job up to 30 s late


class Case(NamedTuple):
    tool: str
    inputs: dict
    attempts: list  # in Slurm's records: state, minutes, MB and cores
    error: str = ""  # that the user reads
    sees: dict = {}  # noqa: RUF012  # in the last attempt


def heap(megabytes):
    return {"_JAVA_OPTIONS": f"-Xmx{megabytes * 9 // 10}m", "SECRET": SECRET}


def killed_then_ok(*megabytes, minutes=HOURS_72, cores=4):
    *killed, last = megabytes
    return [*(("FAILED", minutes, amount, cores) for amount in killed), ("COMPLETED", minutes, last, cores)]


CASES = {
    "a timeout": Case(
        "one_minute", {"seconds": LONGER_THAN_A_MINUTE}, [("TIMEOUT", 1, USUAL_MB, 4), ("COMPLETED", 4, USUAL_MB, 4)]
    ),
    "a timeout and then a memory kill": Case(
        "one_of_each",
        {"seconds": LONGER_THAN_A_MINUTE, "megabytes": 1500},
        [("TIMEOUT", 1, 1024, 4), *killed_then_ok(1024, 2048, minutes=4)],
    ),
    "a job that always overruns": Case(
        "capped",
        {"seconds": 9999},
        [("TIMEOUT", 1, USUAL_MB, 4), ("TIMEOUT", 2, USUAL_MB, 4)],
        "maximum allowed job run time",
    ),
    "a timeout at the site's own limit": Case(
        "one_gigabyte", {"via": "brief", "seconds": 9999}, [("TIMEOUT", 1, 1024, 1)], "maximum allowed job run time"
    ),
    "two memory kills, by the rule": Case(
        "one_gigabyte", {"via": "rule", "megabytes": 2300}, killed_then_ok(1024, 2048, USUAL_MB), sees=heap(USUAL_MB)
    ),
    "a memory kill under TPV": Case(
        "one_gigabyte",
        {"via": "tpv", "megabytes": 1500},
        killed_then_ok(1024, 2048, minutes=HOURS_48, cores=8),
        sees={"_JAVA_OPTIONS": "-Xmx2048m -Xms1G", "SECRET": SECRET, "GALAXY_SLOTS": "8"},
    ),
    "a memory kill with extended metadata": Case(
        "one_gigabyte", {"via": "extended", "megabytes": 1500}, killed_then_ok(1024, 2048)
    ),
    "no model, and no time under TPV": Case("unknown", {"via": "tpv"}, [("COMPLETED", HOURS_48, USUAL_MB, 8)]),
    "no model, no memory stated, and a need of 60 GB": Case(
        "unknown", {"via": "no_memory", "least": 60 * 1024}, [("COMPLETED", 24 * 60, DEFAULT_MB, 1)]
    ),
    "the same, sized too low": Case(
        "one_gigabyte",
        {"via": "no_memory", "least": 60 * 1024},
        [("COMPLETED", 24 * 60, 1024, 1), ("COMPLETED", 24 * 60, DEFAULT_MB, 1)],
    ),
    "memory by the core": Case(
        "one_gigabyte", {"via": "by_the_core"}, [("COMPLETED", HOURS_72, 1024, 2)], sees=heap(1024)
    ),
    "the site's own resubmit rule": Case(
        "one_gigabyte", {"via": "small", "megabytes": 1500}, killed_then_ok(1024, 1300, 8000, cores=1)
    ),
    "the same, from a tag and into our rule": Case(
        "one_gigabyte", {"via": "rule_for_smalls", "megabytes": 1500}, killed_then_ok(1024, 1300, 8000, cores=1)
    ),
    "a rejected submission": Case("beyond_any_node", {}, [("FAILED", HOURS_72, 8 * 2**20, 4), ("COMPLETED", *USUAL)]),
    "a time that the partition can never give": Case(
        "sixty_hours", {"via": "tpv"}, [("CANCELLED", 60 * 60, USUAL_MB, 8), ("COMPLETED", HOURS_48, USUAL_MB, 8)]
    ),
    "the tool's own error after a change of time": Case(
        "one_hour", {"least": 10**6}, [("COMPLETED", 60, USUAL_MB, 4)], "The tool's own error"
    ),
    "scancel": Case("one_gigabyte", {"seconds": 9999}, [("CANCELLED", HOURS_72, 1024, 4)], "by an administrator"),
}


def run_through(stack, gates):
    jobs = {name: stack.submit(case.tool, **case.inputs) for name, case in CASES.items() if name != "scancel"}
    jobs["scancel"] = stack.submit("one_gigabyte", gates=str(gates), **CASES["scancel"].inputs)
    stack.slurm.run("scancel", jobs["scancel"].wait_at(gates).name)
    return jobs


def run_with_crashes(stack, gates):
    """Galaxy is killed during each attempt, and is back only when the attempt has ended and Slurm has forgotten it."""
    jobs = {name: stack.submit(case.tool, gates=str(gates), **case.inputs) for name, case in CASES.items()}
    for _ in range(max(len(case.attempts) for case in CASES.values())):
        wait_for(lambda: all(job.has_ended or job.held_at(gates) for job in jobs.values()), "each attempt", 300)
        stack.server.crash()
        if gate := jobs["scancel"].held_at(gates):
            stack.slurm.run("scancel", gate.name)
        for gate in gates.iterdir():
            gate.unlink()
        wait_for(lambda: not stack.slurm.run("squeue", "-h", "--states=all"), "Slurm to forget", 400)
        stack.server.boot()
    return jobs


@pytest.fixture(scope="module", params=[run_through, run_with_crashes])
def jobs(request, _stack, tmp_path_factory):
    """Submitted together, as each takes minutes."""
    jobs = request.param(_stack, tmp_path_factory.mktemp("gates"))
    for job in jobs.values():
        job.wait()
    return jobs


@pytest.mark.parametrize("name", CASES)
def test_the_attempts_and_the_end(jobs, name):
    job, case = jobs[name], CASES[name]
    assert job.attempts() == case.attempts
    if case.error:
        assert job.wait() == "error"
        assert case.error in job.info
        assert "attempt" not in job.info
    else:
        assert job.output().items() >= case.sees.items()


def test_the_database_holds_no_secret_and_the_disk_no_failed_attempt(jobs, stack):
    params = stack.sql("select convert_from(destination_params, 'UTF8') from job")
    assert ("rf_attempts" in params, SECRET in params) == (True, False)
    left = [path for path in (stack.server.directory / "data/jobs_directory").rglob("*") if path.is_file()]
    # Galaxy's own resubmissions keep theirs for ever.
    assert [path for path in left if "_cleared_contents" not in path.parts] == []


def test_a_kill_is_a_failure_where_slurm_has_forgotten_it_and_has_no_accounting(stack, tmp_path):
    job = stack.submit("one_gigabyte", gates=str(tmp_path), megabytes=1500)
    gate = job.wait_at(tmp_path)
    with stack.server.without_accounting():
        stack.server.crash()
        gate.unlink()
        wait_for(lambda: not stack.slurm.run("squeue", "-h", "--states=all"), "Slurm to forget")
        stack.server.boot()
        gate = job.wait_at(tmp_path)
    assert job.info == "An earlier attempt ran out of memory, so Galaxy is running this job again with 2 GB."
    gate.unlink()
    job.output()


def test_a_job_that_waits_is_offered_a_shorter_time_and_retried_if_that_was_too_short(stack):
    stack.configure(walltime_limit="when_waiting")
    prompt = stack.submit("one_minute", seconds=LONGER_THAN_A_MINUTE)
    # The node is free for an hour, which is too short for the site's 72.
    reservation = ("reservation", "ReservationName=soon", "StartTime=now+1hour", "Duration=600", "Nodes=spare")
    stack.slurm.run("scontrol", "create", *reservation, "Users=nobody")
    waiting = stack.submit("one_minute", via="busy", seconds=LONGER_THAN_A_MINUTE)
    for job in (prompt, waiting):
        job.output()
    stack.slurm.run("scontrol", "delete", "ReservationName=soon")
    assert prompt.attempts() == [("COMPLETED", *USUAL)]
    assert [attempt[:2] for attempt in waiting.attempts()] == [("TIMEOUT", 1), ("COMPLETED", 4)]
