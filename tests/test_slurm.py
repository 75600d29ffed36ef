"""The strings that reach Slurm. tests/stack submits the same forms with sbatch."""

import pytest

from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import Resources
from galaxy_rf_destinations.schedulers import slurm

REQUEST = Resources(5400, 2000, 4)


@pytest.mark.parametrize(
    ("seconds", "text"), [(7 * 86400, "168:00:00"), (20, "0:01:00"), (3601, "1:01:00"), (72 * 3600, "72:00:00")]
)
def test_time_has_no_days_and_rounds_up(seconds, text):
    """Field report 1."""
    assert slurm.format_time(seconds) == text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "--time=1:30:00 --mem=2000 --nodes=1 --cpus-per-task=4"),
        (
            "-p big -t 3-00:00:00 --mem=32G --mem=4000 -c8 --account=x\n",
            "-p big --account=x --time=1:30:00 --mem=2000 --nodes=1 --cpus-per-task=4",
        ),
        (
            "--ntasks=8 --ntasks-per-node=8 --mem-per-cpu=4000 --gres=gpu:1",
            "--gres=gpu:1 --time=1:30:00 --mem=2000 --nodes=1 --ntasks=4 --ntasks-per-node=4",
        ),
        ("--ntasks=1 --cpus-per-task=8", "--time=1:30:00 --mem=2000 --nodes=1 --ntasks=1 --cpus-per-task=4"),
    ],
)
@pytest.mark.parametrize(
    ("runner", "key"),
    [("drmaa", "native_specification"), ("drmaa", "nativeSpecification"), ("pulsar", "submit_native_specification")],
)
def test_each_option_is_replaced_once_and_the_rest_survive(before, after, runner, key):
    params = slurm.with_request({key: before, "singularity_enabled": True}, runner, REQUEST)
    assert params == {key: after, "singularity_enabled": True}
    assert slurm.stated_resources(params, runner) == REQUEST.amounts()


def test_the_cli_runner_gets_its_own_keys():
    before = {"job_plugin": "Slurm", "job_partition": "big", "job_time": "72:00:00", "job_--mem-per-cpu": 4000}
    assert slurm.with_request(before, "cli", REQUEST) == {
        **{"job_plugin": "Slurm", "job_partition": "big", "job_time": "1:30:00"},
        **{"job_--mem": "2000", "job_--nodes": "1", "job_ncpus": "4"},
    }


def test_two_time_fields_are_read_as_each_runner_reads_them():
    assert slurm.stated_resources({"native_specification": "--time=72:00"}, "drmaa") == {"walltime": 72 * 3600}
    assert slurm.stated_resources({"job_time": "72:00"}, "cli") == {"walltime": 72 * 60}


@pytest.mark.parametrize(
    "specification", ["--nodes=2", "--ntasks=4 -c 2", "--mem-per-gpu=1G", "--time=soon", "-p a -n"]
)
def test_a_request_that_we_cannot_resize_is_refused(specification):
    with pytest.raises(InputError):
        slurm.stated_resources({"native_specification": specification}, "drmaa")
