"""Sources merge, jobs can be forgotten, and one odd job spoils nothing."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sites import GB, MAPPER, Site, record

from galaxy_rf_destinations.config import load_config
from galaxy_rf_destinations.synthetic import synthetic_history
from galaxy_rf_destinations.workload.series import from_history

HEADER = "id,tool_id,state,create_time,"


def test_two_sources_fill_each_others_gaps(site):
    site.import_text(
        HEADER + "runtime_seconds\n7,bwa,ok,2025-06-30,205", HEADER + "memory.peak\n7,bwa,ok,2025-06-30,99"
    )
    assert [run.metrics for run in site.stored()] == [{"runtime_seconds": 205, "memory.peak": 99}]


def test_a_later_import_corrects(site):
    site.import_text(*(f"{HEADER}runtime_seconds\n7,bwa,ok,2025-06-30,{seconds}" for seconds in (205_000, 205)))
    assert [run.metrics for run in site.stored()] == [{"runtime_seconds": 205}]


def test_two_servers_jobs_are_never_mixed(site):
    ours, theirs = (f"id,tool_id,input_size,runtime_seconds\n1,bwa,{size},{size}" for size in (1000, 9000))
    assert "--server NAME" in site.import_text(ours, theirs, exit_code=1).stderr
    site.import_text(theirs, options=("--server", "other"))
    found = sorted((run.job.input_bytes(), run.metrics["runtime_seconds"]) for run in site.stored())
    assert found == [(1000, 1000), (9000, 9000)]


WHOLE = {
    **{"tool_version": "1.1", "state": "error", "user": 3, "destination_id": "slurm", "job_runner_external_id": "55"},
    **{"update_time": "2025-06-30T17:00:07", "destination_params": {"native_specification": "--time=1:00:00"}},
    "inputs": [{"name": "reads", "extension": "fastq", "size": 5}, {"name": "genome", "extension": "fasta", "size": 9}],
}
METRICS = {"runtime_seconds": 205, "memory.peak": GB, "galaxy_slots": 2}
PARAMETERS = {"mode": "fast", "k": 31}
TIMES = [None, "2025-06-30", "2025-06-30T16:40", "2025-06-30T16:40:25.5"]
SLURMS = "JobID|JobName|State|Submit|Elapsed|MaxRSS\n55|g7_read_mapper|TIMEOUT|2025-06-30T16:41:00|01:00:00|2G\n"


def part_of(whole):
    return st.fixed_dictionaries({}, optional={name: st.just(value) for name, value in whole.items()})


@st.composite
def partial_records(draw):
    parts = {"metrics": draw(part_of(METRICS)), "parameters": {"dbkey": "hg38"} | draw(part_of(PARAMETERS))}
    tool_id = draw(st.sampled_from([MAPPER, MAPPER.removesuffix("/1.1")]))
    return {"id": 7, "tool_id": tool_id, "create_time": draw(st.sampled_from(TIMES)), **draw(part_of(WHOLE)), **parts}


@settings(max_examples=60)
@given(st.lists(partial_records(), min_size=2, max_size=4), st.randoms())
def test_sources_that_agree_give_one_job_with_all_that_they_say_in_any_order(records, random):
    records[0]["state"] = "error"
    sources, histories = [*map(json.dumps, records), SLURMS], []
    for order in (sources, random.sample(sources * 2, 2 * len(sources))):
        with tempfile.TemporaryDirectory() as directory:
            site = Site(Path(directory))
            site.import_text(*order)
            histories.append(site.stored())
    [run] = histories[0]
    assert histories[1] == [run]
    assert (run.state, [attempt.failure for attempt in run.accounted]) == ("error", ["walltime"])
    assert run.metrics == {name: value for one in records for name, value in one["metrics"].items()}
    assert run.job.parameters == {name: value for one in records for name, value in one["parameters"].items()}
    assert bool(run.job.inputs) == any("inputs" in one for one in records)


@pytest.mark.parametrize(
    ("options", "left"),
    [
        (("--tool", "read_mapper"), [3, 4]),
        (("--user", "3"), [1, 3, 4]),
        (("--since", "2025-01-01 12:00:00", "--until", "2025-01-02"), [1, 4]),
        (("--source", "b.jsonl"), [1, 2]),
        (("--tool", MAPPER, "--user", "2"), [2, 3, 4]),
        (("--tool", "read_mapper", "--dry-run"), [1, 2, 3, 4]),
    ],
)
def test_forget(site, options, left, monkeypatch):
    monkeypatch.chdir(site.directory)
    site.run(
        "import", site.write([record(1, MAPPER), record(2, MAPPER)]), site.write([record(3), record(4)], "b.jsonl")
    )
    site.run("forget", *options)
    assert sorted(run.job.id for run in site.stored()) == left


def test_forget_needs_a_selection_and_leaves_no_trace_in_the_file_or_the_models(site):
    jobs = [record(number, user=1) for number in range(300)] + [record(300, user=2, parameters={"title": "private"})]
    site.learn(jobs)
    site.run("forget", exit_code=2)
    assert "Forgot 1 jobs" in site.run("forget", "--user", "2").stdout
    assert b"private" not in (site.data_dir / "history.sqlite").read_bytes()
    assert "refitted 1 of 1" in site.run("train").stdout


def test_accounting_that_arrives_later_makes_train_refit(site):
    site.learn([record(number, job_runner_external_id=number + 100) for number in range(1, 30)])
    site.import_text(
        "JobID|Elapsed|MaxRSS\n" + "".join(f"{number + 100}|10:00|{900 + number}M\n" for number in range(1, 30))
    )
    site.run("train")
    assert site.predict(record(31))[0]["source"]["memory"] == "model"


def test_a_job_dated_in_the_future_changes_no_evidence(site):
    def evidence():
        backtest = site.json("backtest", "--quick")
        site.run("report", "--prometheus", site.directory / "rf.prom")
        return backtest, (site.directory / "rf.prom").read_text(), from_history(load_config(site.config_file), 3600)

    sized = {"destination_params": {"rf_mode": "shadow"}}
    site.run("import", site.write([job | sized for job in synthetic_history(600)]))
    before = evidence()
    site.run("import", site.write([record(1, MAPPER, id=10**6, create_time="2099-01-01")]))
    after = evidence()
    assert 'galaxy_rf_week_jobs{mode="shadow"' in after[1]
    assert repr(after) == repr(before)


def test_the_id_of_a_user_defined_tool_reaches_no_output(site):
    typed = [record(number, "alices-patients", dynamic_tool_id=4) for number in range(1, 60)]
    site.learn([*synthetic_history(600), *typed])
    site.run("report", "--output", site.directory / "report.html")
    shown = site.run("train", "--verbose").stdout + site.run("clusters", "--json").stdout
    files = [site.directory / "report.html", *(path for path in site.data_dir.glob("models/**/*") if path.is_file())]
    assert "(user-defined tools)" in shown
    assert "alices" not in shown
    assert not [path for path in files if b"alices" in path.read_bytes()]


def test_two_servers_jobs_of_one_day_are_not_mixed(site):
    ours, theirs = (f"{HEADER}input_size,runtime_seconds\n1,bwa,ok,2025-06-30,{size},{size}" for size in (1000, 9000))
    assert "--server NAME" in site.import_text(ours, theirs, exit_code=1).stderr


def test_a_peak_corrects_one_under_its_other_name(site):
    site.import_text("id,tool_id,memory.peak\n1,bwa,6012", "id,tool_id,memory_bytes\n1,bwa,6012954214")
    assert list(site.stored()[0].metrics.values()) == [6012954214]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("sizes", "total"),
    [
        ({"input1": 500, "input2": 500}, "input_size,input_extension\n1,tool,1000,txt"),
        ({"r1": 600, "r2": 400}, "input_name,input_count,input_size,input_extension\n1,tool,reads,2,1000,txt"),
        ({"input": 1_400_000}, "total_input_size_mb\n1,tool,1"),
    ],
)
def test_a_total_size_never_replaces_the_inputs(site, sizes, total, order):
    exact = record(1, inputs=[{"name": name, "size": size} for name, size in sizes.items()])
    site.import_text(*[json.dumps(exact), "id,tool_id," + total][::order])
    assert {item.name: item.size for item in site.stored()[0].job.inputs} == sizes


def test_the_rows_of_a_read_pair_that_lie_apart_get_a_message(site):
    rows = "id,tool_id,input_name,input_size,runtime_seconds\n1,bwa,r1,9000001,5\n2,bwa,r1,1,5\n1,bwa,r2,9000002,5"
    assert "is there twice" in site.import_text(rows, exit_code=1).stderr


def test_forgetting_a_source_names_the_others_that_knew_its_jobs(site):
    first, second = site.write([record(1)]), site.write([record(1, peak=GB)], "b.jsonl")
    site.run("import", first, second)
    assert f"import these again: {first}" in site.run("forget", "--source", second).stdout
