"""A real Galaxy server on PostgreSQL, submitting to a real Slurm through the CLI runner."""

import json
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import galaxy.tools
import pytest
import requests
import yaml
from galaxy.version import VERSION_MAJOR
from in_process_galaxy import SAMPLES, sample_job_conf
from servers import API_KEY, Galaxy, PostgreSQL, Slurm, wait_for
from sites import Site

from galaxy_rf_destinations.models.live import REFRESH_SECONDS

TOOL = """
<tool id="{name}" name="{name}" version="1" profile="22.05">
    <command>'{python}' '{script}' '$gate' $megabytes $seconds > '$output'</command>
    <inputs>
        <param name="input" type="data" format="data"/>
        <param name="gate" type="text" value="/"/>
        <param name="megabytes" type="integer" value="100"/>
        <param name="seconds" type="integer" value="0"/>
    </inputs>
    <outputs><data name="output" format="txt"/></outputs>
</tool>
"""
SETTINGS = {
    "limits": {"min_walltime": "1min"},
    "tools": {
        "one_minute": {"walltime": "1min", "memory": "1GB"},
        "capped": {"walltime": "1min", "limits": {"max_walltime": "2min"}},
        "via_tpv": {"memory": "1GB"},
    },
}


def job_conf_for(site):
    """The two samples together, on the CLI runner."""
    job_conf, tpv = (sample_job_conf(site.config_file, f"job_conf{name}.sample.yml") for name in ("", ".tpv"))
    job_conf["runners"]["slurm"] = {"load": "galaxy.jobs.runners.cli:ShellJobRunner"}
    job_conf["tools"] += [
        {"id": "__DATA_FETCH__", "environment": "local"},
        {"id": "via_tpv", "environment": "rf_tpv_dispatcher"},
    ]
    environments = job_conf["execution"]["environments"]
    for name in ("slurm", "slurm_rf"):
        del environments[name]["native_specification"]
        environments[name] |= {"job_plugin": "Slurm", "job_time": "72:00:00", "job_--mem": 32768, "job_ncpus": 4}
        environments[name]["env"] += [
            {"name": "SITE", "value": "configured"},
            {"name": "PATH", "value": f"{Path(sys.executable).parent}:$PATH"},
        ]

    rules = yaml.safe_load((SAMPLES / "tpv.sample.yml").read_text())
    routed = rules["destinations"]["routed"] = rules["destinations"].pop("slurm")
    routed["params"] = {
        "job_plugin": "Slurm",
        "job_time": "{walltime}",
        "job_--mem": "{round(mem * 1024)}",
        "job_ncpus": "{cores}",
    }
    routed["env"]["PATH"] = f"{Path(sys.executable).parent}:$PATH"
    environments["routed_rf"] = {key: environments["slurm_rf"][key] for key in ("runner", "job_plugin", "resubmit")}
    if VERSION_MAJOR < "26.1":  # a retry there gets a static environment's env
        del routed["env"]["_JAVA_OPTIONS"]
        environments["routed_rf"]["env"] = environments["slurm"]["env"]
        environments["routed"] = environments["routed_rf"] | {"resubmit": []}
    for name in ("tpv_dispatcher", "rf_tpv_dispatcher"):
        environments[name] = tpv["execution"]["environments"][name]
    (site.directory / "tpv.yml").write_text(yaml.safe_dump(rules))
    environments["tpv_dispatcher"]["tpv_config_files"] = [str(site.directory / "tpv.yml")]
    return job_conf


class Stack:
    def __init__(self, directory, postgresql, slurm, server):
        self.postgresql, self.slurm, self.server = postgresql, slurm, server
        self.site = Site(directory / "site")
        self.site.environment = slurm.environment | {"SQUEUE_STATES": "all"}
        self.site.configure(**SETTINGS)
        tools = [Path(galaxy.tools.__file__).parent / "data_fetch.xml"]
        for name in ("learned", *SETTINGS["tools"]):
            tools.append(directory / f"{name}.xml")
            tools[-1].write_text(
                TOOL.format(name=name, python=sys.executable, script=Path(__file__).with_name("work.py"))
            )
        server.launch(postgresql.new_database("galaxy"), slurm, job_conf_for(self.site), tools)

        self._key, self._numbers = API_KEY, {}
        user = self.api("users", username="user", email="user@example.org", password="password")
        self._key = self.api(f"users/{user['id']}/api_key", user_id=user["id"])
        self._history = self.api("histories", name="stack")["id"]
        target = {
            "destination": {"type": "hdas"},
            "elements": [{"src": "pasted", "paste_content": "a\n", "ext": "txt"}],
        }
        upload = self.api("tools/fetch", history_id=self._history, targets=[target])
        self._input = {"src": "hda", "id": upload["outputs"][0]["id"]}
        assert self.wait(upload["jobs"][0]["id"])["state"] == "ok"

    def api(self, path, **body):
        method = "POST" if body else "GET"
        reply = requests.request(
            method, f"{self.server.url}/api/{path}", json=body or None, headers={"x-api-key": self._key}
        )
        assert reply.ok, reply.text
        return reply.text if path.endswith("display") else reply.json()

    def submit(self, tool, **inputs):
        reply = self.api("tools", tool_id=tool, history_id=self._history, inputs={"input": self._input, **inputs})
        job = reply["jobs"][0]["id"]
        self._numbers[job] = self.postgresql.sql("galaxy", "select max(id) from job")
        return job

    def wait(self, job, state="ok"):
        """Until the job has reached that state, or has ended."""
        wait_for(lambda: self.api(f"jobs/{job}")["state"] in (state, "ok", "error"), f"a job to be {state}", 900)
        return self.api(f"jobs/{job}")

    def output(self, job):
        """What the tool saw, once the job is ok and its output is whole."""
        done = self.wait(job)
        assert done["state"] == "ok"
        started, seen = self.api(f"datasets/{done['outputs']['output']['id']}/display").splitlines()
        assert started == "started"
        return json.loads(seen)

    def attempts(self, job):
        """State, minutes, MB and cores of each attempt, from Slurm's own records."""
        self.wait(job)
        number = self._numbers[job]

        def ended():
            records = self.slurm.records("JobName", "State", "TimelimitRaw", "ReqMem", "ReqCPUS")
            ours = [record for record in records if record["JobName"].startswith(f"g{number}_")]
            return all(record["State"] not in ("PENDING", "RUNNING") for record in ours) and ours

        return [
            (record["State"], int(record["TimelimitRaw"]), int(record["ReqMem"].rstrip("M")), int(record["ReqCPUS"]))
            for record in wait_for(ended, "Slurm's accounting")
        ]

    def restart_galaxy(self):
        self.server.stop()
        self.server.boot()


@pytest.fixture(scope="session")
def directory():
    """PostgreSQL's user cannot enter pytest's own, and a socket's path must be short."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a cancelled run still stops its servers
    path = Path(tempfile.mkdtemp(prefix="rf-stack-"))
    path.chmod(0o755)
    yield path
    if not os.environ.get("KEEP_STACK_LOGS"):
        shutil.rmtree(path)


def running(servers):
    try:
        servers.launch()
        yield servers
    finally:
        servers.stop()


@pytest.fixture(scope="session")
def postgresql(directory):
    yield from running(PostgreSQL(directory / "postgresql"))


@pytest.fixture(scope="session")
def slurm(directory):
    yield from running(Slurm(directory / "slurm"))


@pytest.fixture(scope="session")
def _stack(directory, postgresql, slurm):
    server = Galaxy(directory / "galaxy")
    try:
        stack = Stack(directory, postgresql, slurm, server)
        for job in [stack.submit("learned", megabytes=1200) for _ in range(8)]:
            stack.output(job)
        yield stack
    finally:
        server.stop()


@pytest.fixture
def stack(_stack):
    """With models trained on eight real jobs of the tool `learned`."""
    site = _stack.site
    site.configure(**SETTINGS)
    if not (site.data_dir / "models").exists():
        site.run("import", _stack.server.config_file)
        site.run("train")
    time.sleep(REFRESH_SECONDS)
    return _stack
