"""Slurm's accounting: its forms, whose job a record is, and what is learned from it. The outputs are synthetic."""

import pytest
from sites import GB, record

from galaxy_rf_destinations.history import accounting
from galaxy_rf_destinations.history.labels import measure
from galaxy_rf_destinations.schedulers.sacct import read_jobs

HEADER = "JobID|JobName|State|Submit|Elapsed|Timelimit|NNodes|NTasks|NCPUS|ReqMem|TotalCPU|MaxRSS\n"


def job_lines(
    slurm_id=50,
    name="g1_tool",
    state="COMPLETED",
    submit="2025-01-01T06:01:00",
    elapsed="00:10:00",
    memory="8G",
    peak="2G",
):
    return (
        f"{slurm_id}|{name}|{state}|{submit}|{elapsed}|1-00:00:00|1||4|{memory}|20:00.000|\n"
        f"{slurm_id}.batch|batch|{state}|{submit}|{elapsed}||1|1|4||20:00.000|{peak}\n"
        f"{slurm_id}.extern|extern|COMPLETED|{submit}|{elapsed}||1|1|4||00:00:00|100K\n"
    )


def read(lines):
    return [job.attempt for job in read_jobs((HEADER + lines).splitlines(), pytest.fail)]


def test_a_job_and_its_steps_are_one_attempt():
    [attempt] = read(job_lines())
    assert attempt.amounts == {"walltime": 86400, "memory": 8192, "cores": 4}
    assert (attempt.failure, attempt.seconds, attempt.peak_mb, attempt.cpu_seconds) == (None, 600, 2048, 1200)


@pytest.mark.parametrize(("text", "megabytes"), [("2000Mc", 8000), ("8Gn", 8192), ("7.50G", 7680), ("8388608K", 8192)])
def test_requested_memory(text, megabytes):
    assert read(job_lines(memory=text))[0].amounts["memory"] == megabytes


@pytest.mark.parametrize(
    ("state", "peak", "failure"),
    [
        ("TIMEOUT", "2G", "walltime"),
        ("OUT_OF_MEMORY", "2G", "memory"),
        ("FAILED", "8.1G", "memory"),
        ("CANCELLED by 0", "8.1G", "cancelled"),
        ("NODE_FAIL", "2G", "unknown"),
    ],
)
def test_endings(state, peak, failure):
    assert read(job_lines(state=state, peak=peak))[0].failure == failure


def test_array_tasks_requeues_and_unfinished_jobs():
    requeued = job_lines(52, state="REQUEUED") + job_lines(52, submit="2025-01-01T06:20:01")
    waiting = job_lines("53_[1-9]", state="PENDING") + job_lines(54, state="RUNNING")
    found = read(job_lines("51_1") + job_lines("51_2") + requeued + waiting)
    assert [attempt.scheduler_id for attempt in found] == ["51_1", "51_2", "52", "52"]


def test_a_step_of_several_tasks_needs_their_sum():
    assert read(job_lines() + "50.0|mpi|COMPLETED||00:09:00||1|4|4||01:00|1G\n")[0].peak_mb == 4096


def test_a_job_too_short_to_be_sampled_has_no_peak():
    assert read(job_lines(elapsed="00:00:20", peak="1200K"))[0].peak_mb is None


def usage_after(site, lines, **fields):
    site.run("import", site.write([record(1, **fields)]))
    site.import_text(HEADER + lines)
    return measure(site.stored()[0])


@pytest.mark.parametrize(("name", "fields"), [("g1_tool_a_b_org", {}), ("sbatch", {"job_runner_external_id": "50"})])
def test_a_record_joins_by_name_or_by_id(site, name, fields):
    usage = usage_after(site, job_lines(name=name), **fields)
    assert (usage.used, usage.given["memory"]) == ({"walltime": 600, "memory": 2048, "cores": 2}, 8192)


@pytest.mark.parametrize(
    "other", [{"submit": "2021-05-05T00:00:00"}, {"name": "g2_tool"}, {"slurm_id": 9, "name": "g1_other"}]
)
def test_a_reused_id_or_another_galaxys_job_does_not_join(site, other):
    assert "memory" not in usage_after(site, job_lines(**other), job_runner_external_id="50").used


def test_the_cgroups_peak_is_preferred(site):
    assert usage_after(site, job_lines(), peak=3 * GB).used["memory"] == 3072


def test_a_failed_attempt_bounds_the_need(site):
    killed = job_lines(49, state="OUT_OF_MEMORY", submit="2025-01-01T06:00:10", memory="4G")
    assert usage_after(site, killed + job_lines(), job_runner_external_id="50").needs_over == {"memory": 4096}


def test_a_timeout_that_galaxy_called_ok_is_no_runtime(site):
    usage = usage_after(site, job_lines(state="TIMEOUT"), job_runner_external_id="50")
    assert (usage.used, usage.needs_over) == ({}, {"walltime": 86400})


def test_under_docker_slurm_sees_only_the_client(site):
    assert usage_after(site, job_lines(), destination_params={"docker_enabled": True}).used == {"walltime": 600}


def test_forgetting_sacct_keeps_the_jobs(site):
    assert "memory" in usage_after(site, job_lines()).used
    site.run("forget", "--source", "sacct")
    assert measure(site.stored()[0]).used == {"walltime": 600}


def test_sacct_is_asked_in_batches_newest_first_and_not_beyond_what_it_has_purged(site, mocker):
    mocker.patch.object(accounting, "JOBS_PER_CALL", 2)
    by_id = mocker.patch.object(accounting.Sacct, "by_id", return_value=[])
    jobs = [record(number, job_runner_external_id=number) for number in range(1, 30)]
    path = site.write([*jobs, record(30, job_runner_external_id=30, peak=GB)])
    for _ in range(2):  # silence alone does not count as an answer
        by_id.reset_mock()
        assert "sacct knows none of the 10 latest jobs" in site.run("import", "sacct", path, exit_code=1).stderr
        asked = [sorted(map(int, call.args[0])) for call in by_id.call_args_list]
        assert asked == [[28, 29], [26, 27], [24, 25], [22, 23], [20, 21]]


def test_without_sacct_the_jobs_are_still_imported(site):
    result = site.run("import", site.write([record(1, job_runner_external_id=5)]), "sacct", exit_code=1)
    assert "sacct is not here" in result.stderr
    assert len(site.stored()) == 1


@pytest.mark.parametrize(
    "other",
    [
        job_lines(90, submit="2025-01-02T01:00:00", elapsed="00:20:00", peak="7G"),
        job_lines(40, name="g1_tool_two", state="TIMEOUT", submit="2025-01-01T01:00:00"),
    ],
)
def test_another_galaxys_job_of_much_the_same_name_teaches_nothing(site, other):
    usage = usage_after(site, job_lines() + other, job_runner_external_id="50")
    assert (usage.used["memory"], usage.needs_over) == (2048, {})


@pytest.mark.parametrize(
    "poorer",
    ["JobID|JobName|State|Start|Elapsed\n50|g1_tool|COMPLETED|2025-01-01T06:03:07|10:00", "JobID|Elapsed\n50|10:00"],
)
def test_a_poorer_output_erases_nothing(site, poorer):
    before = usage_after(site, job_lines(), job_runner_external_id="50")
    site.import_text(poorer)
    assert measure(site.stored()[0]) == before


def test_a_later_output_corrects_the_ending(site):
    assert usage_after(site, job_lines(state="OUT_OF_MEMORY"), job_runner_external_id="50").needs_over
    assert not usage_after(site, job_lines(), job_runner_external_id="50").needs_over


@pytest.mark.parametrize(
    ("text", "cause"), [(HEADER, "no job that has ended"), ("JobID|State|MaxRSS\n5|COMPLETED|1G", "add Elapsed")]
)
def test_an_output_of_no_use_fails(site, text, cause):
    assert cause in site.import_text(text, exit_code=1).stderr


def test_slurms_words_in_a_jobs_info_do_not_make_the_file_sacct_output(site):
    site.import_text("id,tool_id,state,runtime_seconds,info\n1,bwa,error,5,JobId=55 ended in state TIMEOUT")
    assert len(site.stored()) == 1
