"""A kill is never taken for success, a retry starts clean, and the user is told. tests/stack has the real kills."""

import subprocess
import time
from pathlib import Path

import pytest
from in_process_galaxy import asked

from galaxy_rf_destinations.galaxy import retries, waiting
from galaxy_rf_destinations.galaxy.sandbox import PretendRunner
from galaxy_rf_destinations.schedulers.slurm_jobs import Answer

HOUR = 3600
OOM = "slurmstepd: error: Detected 1 oom_kill event in StepId=1.batch."
TIMEOUT = "slurmstepd: error: *** JOB 1 ON main CANCELLED AT 2027-01-04T10:00:00 DUE TO TIME LIMIT ***"


@pytest.fixture
def finished(mocker):
    """Stands for Galaxy's own end of a job, which would call it ok."""
    return mocker.patch.object(PretendRunner, "finish_job", create=True)


def run_script(job, command):
    """The job's script, around a command of the tool's. Returns its exit code."""
    script = job.runner.get_job_file(job.wrapper).replace("\n", f"{command}\n", 1)
    return subprocess.run(["/bin/bash", "-c", script], check=False).returncode


def galaxy_calls_it_ok(job, error_log="", slurm_says=""):
    job_state, job.runner.slurm_says = job.job_state(), slurm_says
    if error_log is not None:
        Path(job_state.error_file).write_text(error_log)
    job.runner.finish_job(job_state)
    return job.row.destination_params["rf_attempts"][0]["failure"]


@pytest.mark.parametrize(
    ("command", "error_log", "slurm_says", "failure", "state"),
    [
        ("true", "", "", None, "queued"),
        ("kill -9 $$", "", "COMPLETED|1:00:00", None, "queued"),  # the file system has yet to show the mark
        ("kill -9 $$", "", "TIMEOUT|1:00:00", "walltime", "resubmitted"),
        ("kill -9 $$", TIMEOUT, "", "walltime", "resubmitted"),
        ("kill -9 $$", "slurmstepd: error: Exceeded job memory limit", "FAILED|1:00:00", "memory", "resubmitted"),
        ("kill -9 $$", "", "", "unknown", "resubmitted"),
        ("true", OOM, "", "memory", "resubmitted"),  # the kernel killed one command of a pipe
        ("kill -9 $$", "", "CANCELLED by 0|1:00:00", "cancelled", "error"),
        ("kill -9 $$", None, "", "cancelled", "error"),  # while it waited
    ],
)
def test_galaxys_ok_stands_only_for_a_job_that_ran_to_its_end(
    galaxy, finished, command, error_log, slurm_says, failure, state
):
    job = galaxy.job()
    job.dispatch()
    run_script(job, command)
    assert (galaxy_calls_it_ok(job, error_log, slurm_says), job.row.state) == (failure, state)
    assert finished.called == (failure is None)


@pytest.mark.parametrize("galaxy_says", ["ok", "failed"])
@pytest.mark.parametrize(
    "answer", [Answer("RUNNING|1:00:00"), Answer("COMPLETING|1:00:00"), Answer("", "Protocol authentication error")]
)
def test_a_job_that_may_still_run_is_watched_further_and_not_run_twice(galaxy, finished, mocker, answer, galaxy_says):
    job = galaxy.job()
    job.dispatch()
    mocker.patch.object(job.runner, "run_command", return_value=answer)
    (job.runner.finish_job if galaxy_says == "ok" else job.runner.fail_job)(job.job_state())
    assert (job.row.state, finished.called) == ("queued", False)

    mocker.patch.object(job.runner, "run_command", return_value=Answer("CANCELLED|1:00:00"))
    job.runner.fail_job(job.runner.monitor_queue.get_nowait())
    assert job.row.state == "error"


def test_an_ending_that_galaxy_delivers_again_is_ignored(galaxy, finished):
    job = galaxy.job()
    job.dispatch()
    job_state, job.runner.slurm_says = job.job_state(), "TIMEOUT|1:00:00"
    for _ in range(2):
        job.runner.finish_job(job_state)
    job.dispatch()
    job.runner.fail_job(job_state)
    assert (job.row.state, len(job.row.destination_params["rf_attempts"]), finished.called) == ("queued", 2, False)


@pytest.mark.parametrize(("exit_code", "failure"), [(137, "memory"), (1, "tool")])
def test_a_tool_that_the_kernel_killed_ran_out_of_memory(galaxy, mocker, exit_code, failure):
    job = galaxy.job()
    job.dispatch()
    job_state = job.job_state()
    run_script(job, f"cd {job.directory}; touch {job_state.output_file} outputs/tool_stdout outputs/tool_stderr")
    (job.directory / "outputs/tool_stderr").write_text("Killed")
    Path(job_state.exit_code_file).write_text(str(exit_code))
    galaxy.app.config.retry_job_output_collection = 0
    assert galaxy_calls_it_ok(job) == failure


def test_a_restart_while_a_failed_attempt_is_cleared_away_loses_nothing(galaxy, job_conf, mocker):
    job = galaxy.job()
    first = asked(job.dispatch())
    mocker.patch.object(retries, "placed_on", side_effect=KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        job.fail("memory")
    mocker.stopall()
    galaxy.start(job_conf)
    job.recover()
    galaxy_calls_it_ok(job, error_log=None)
    assert asked(job.dispatch())["memory"] == 2 * first["memory"]


def test_our_mark_keeps_the_scripts_exit_code_and_is_not_on_a_job_that_we_left(galaxy):
    changed, left = galaxy.job(), galaxy.job("new")
    changed.dispatch()
    left.dispatch()
    assert run_script(changed, "sh -c 'exit 3'") == 3
    assert left.runner.get_job_file(left.wrapper) == ""


@pytest.mark.parametrize(("cleanup_job", "kept"), [("always", 0), ("onsuccess", 1), ("never", 1)])
def test_a_retry_starts_clean(galaxy, job_conf, cleanup_job, kept):
    job_conf["execution"]["environments"]["slurm"]["cleanup_job"] = cleanup_job
    galaxy.start(job_conf)
    job = galaxy.job()
    job.dispatch()
    output, extra_files = Path(job.output.get_file_name()), Path(job.output.extra_files_path)
    extra_files.mkdir()
    for path in (output, extra_files / "part", job.directory / "working/left"):
        path.write_text("of the first attempt")
    job.fail("memory")
    assert (output.read_text(), extra_files.exists(), list((job.directory / "working").iterdir())) == ("", False, [])
    job.dispatch()
    assert len(list(galaxy.directory.glob(f"**/{job.row.id}/**/left"))) == kept


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_output_that_the_tool_linked_to_its_input_does_not_empty_that(galaxy, tmp_path, link):
    job, users_input = galaxy.job(), tmp_path / "input"
    users_input.write_text("reads")
    job.dispatch()
    output = Path(job.output.get_file_name())
    output.unlink()
    link(output, users_input)
    Path(job.output.extra_files_path).symlink_to(tmp_path)
    job.retry("memory")
    assert (users_input.read_text(), output.read_text()) == ("reads", "")


def test_the_user_reads_an_estimate_and_of_a_retry_but_neither_at_the_end(galaxy, finished):
    job = galaxy.job()
    job.dispatch()
    estimate = job.output.info
    assert estimate.startswith("Once it starts, this job is likely to take about 1")
    memory = asked(job.retry("memory"))["memory"] / 1024
    retry = f"An earlier attempt ran out of memory, so Galaxy is running this job again with {memory:.1f} GB."
    assert job.output.info == f"{retry} {estimate}"
    job.retry("walltime")
    assert ("ran out of time" in job.output.info, estimate in job.output.info) == (True, False)
    run_script(job, "true")
    galaxy_calls_it_ok(job)
    assert (job.row.info, job.output.info, finished.called) == (None, None, True)


def test_in_shadow_mode_the_user_reads_nothing(galaxy, trained):
    trained.configure(mode="shadow")
    job = galaxy.job()
    job.dispatch()
    assert not job.output.info


def wait_in_the_queue(job, mocker, seconds, squeue):
    """The commands that Slurm gets once the job has waited that long."""
    run = mocker.patch.object(job.runner, "run_command", side_effect=[Answer(squeue), Answer("")])
    job_state, watcher = job.job_state(), waiting.WaitingJobs(job.runner)
    job_state.rf_waiting_since = time.monotonic() - seconds
    watcher.notice([job_state])
    watcher._thread.join()
    mocker.stop(run)
    return [call.args[1] for call in run.call_args_list]


@pytest.mark.parametrize(
    ("waited", "granted", "next_minimum"),
    [(30, "3-00:00:00", None), (61, "3-00:00:00", None), (61, "1:00:00", 4 * HOUR), (61, "", 4 * HOUR)],
)
def test_when_waiting_a_timeout_is_retried_only_if_slurm_took_our_offer(
    galaxy, trained, mocker, waited, granted, next_minimum
):
    trained.configure(walltime_limit="when_waiting", tools={"new": {"walltime": "1h"}})
    job = galaxy.job("new")
    assert asked(job.dispatch())["walltime"] == 72 * HOUR
    _, *offers = wait_in_the_queue(job, mocker, waited, "1|PENDING|3-00:00:00|Priority")
    assert offers == [["scontrol", "update", "JobId=1", "TimeMin=1:00:00"]] * (waited > 60)

    galaxy_calls_it_ok(job, TIMEOUT, granted and f"TIMEOUT|{granted}")
    assert job.goes_on == bool(next_minimum)
    if next_minimum:
        retry = job.dispatch()
        assert (asked(retry)["walltime"], retry.params["rf_walltime_seconds"]) == (72 * HOUR, next_minimum)


@pytest.mark.parametrize(
    ("reason", "waited", "state"),
    [
        ("PartitionTimeLimit", 20, "resubmitted"),
        ("Resources", 48 * HOUR, "error"),
        ("QOSMaxMemoryPerUser", HOUR, "error"),
        ("QOSMaxMemoryPerUser", 48 * HOUR, "resubmitted"),
    ],
)
def test_only_a_job_that_can_never_start_is_withdrawn(galaxy, trained, mocker, job_conf, reason, waited, state):
    trained.configure(tools={"new": {"memory": "500GB"}})
    job = galaxy.job("new")
    job.dispatch()
    stop = mocker.spy(job.runner, "stop_job")
    wait_in_the_queue(job, mocker, waited, f"1|PENDING|1:00:00|{reason}")
    assert stop.called == (state == "resubmitted")
    galaxy.start(job_conf)
    job.recover()
    job.fail("cancelled")
    assert job.row.state == state
