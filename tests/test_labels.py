"""What a run's record is taken to say."""

import pytest
from sites import GB, record

from galaxy_rf_destinations.config import load_config
from galaxy_rf_destinations.history import labels
from galaxy_rf_destinations.history.records import read_job, read_run
from galaxy_rf_destinations.models.features import read_features
from galaxy_rf_destinations.training.samples import collect
from galaxy_rf_destinations.training.screening import screen


@pytest.mark.parametrize(("step", "shared"), [(0, 50), (4096, 0)], ids=["to the byte", "by a few pages"])
def test_identical_peaks_under_cgroup_v2_are_a_shared_cgroups(step, shared):
    runs = [read_run(record(number, size=number * GB, peak=40 * GB + step * (number % 9))) for number in range(50)]
    samples = collect(runs)
    assert samples.findings[labels.SHARED_CGROUP] == shared
    assert sum("memory" in usage.used for usage in samples.usages) == 50 - shared


def test_the_allocation_is_what_slurm_was_asked_not_what_galaxy_told_the_tool():
    request = {"native_specification": "--mem=8000"}
    run = read_run(record(1, peak=4 * GB, metrics={"galaxy_memory_mb": 4000}, destination_params=request))
    usage = labels.measure(run)
    assert usage.given["memory"] == 8000
    assert labels.AT_LIMIT not in usage.findings


@pytest.mark.parametrize(("peak_mb", "needs_over"), [(400, {}), (4100, {"memory": 4000})])
def test_an_unexplained_failure_is_a_memory_kill_only_if_the_job_then_used_as_much(peak_mb, needs_over):
    attempts = [
        {"environment": "slurm", "walltime_seconds": 3600, "memory_mb": memory, "cores": 1, "after": after}
        for memory, after in ((4000, None), (32000, "unknown"))
    ]
    run = read_run(record(1, peak=peak_mb * 2**20, destination_params={"rf_mode": "enforce", "rf_attempts": attempts}))
    assert labels.measure(run).needs_over == needs_over


@pytest.mark.parametrize("version", [{}, {"rf_version": 2}])
def test_a_run_that_the_site_resubmitted_is_credited_to_where_it_ran(version):
    run = read_run(record(1, destination_id="big", destination_params={"rf_environment": "slurm", **version}))
    assert run.destination == "big"


def test_only_the_true_alias_of_a_hundred_equal_inputs_is_dropped():
    inputs = [{"name": f"input{number or ''}", "size": 5} for number in range(101)]
    assert [item.name for item in read_job(record(1, inputs=inputs)).inputs] == [item["name"] for item in inputs[1:]]


def test_the_aligners_genome_is_a_feature(site):
    jobs = [read_job(record(1, parameters={"reference_source": {"ref_file": genome}})) for genome in ("hg38", "dm6")]
    config = load_config(site.config_file)
    encoder = screen(list(map(read_features, jobs)), config.training, config.for_tool("tool"))
    assert "parameter reference_source|ref_file" in encoder.names


def test_a_shared_cgroups_mark_can_rise():
    runs = [read_run(record(number, peak=40 * GB + 2**28 * (number > 25))) for number in range(50)]
    assert collect(runs).findings[labels.SHARED_CGROUP] == 50
