"""The real server, on loopback."""

import re
import shutil
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import orjson
import pytest
from fastapi.testclient import TestClient
from sites import GB, MAPPER, Site, record

from galaxy_rf_destinations.service.app import create_app
from galaxy_rf_destinations.synthetic import synthetic_history

PROGRAMS = Path(sys.executable).parent
TOKEN = "a-token-for-these-tests"
JOB = record(7, MAPPER, size=2 * GB, parameters={"mode": "fast"})


@contextmanager
def serving(site, *options, **headers):
    log = site.directory / "serve.log"
    with log.open("w") as file:
        command = [PROGRAMS / "galaxy-rf", "serve", "--port", "0", "--config", site.config_file, *options]
        process = subprocess.Popen(command, stderr=file)
    try:
        while not (address := re.search(r"http://127\.0\.0\.1:\d+", log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
        with httpx.Client(base_url=address[0], headers=headers, trust_env=False, timeout=60) as client:
            yield client
    finally:
        process.terminate()
        process.wait()


@pytest.fixture(scope="module")
def served(tmp_path_factory, _trained_once):
    site = Site(tmp_path_factory.mktemp("served"))
    shutil.copytree(_trained_once.data_dir, site.data_dir)
    site.learn(
        record(n, "titled", runtime=600 * (1 + n % 2), parameters={"title": f"private{n % 2}"}) for n in range(99)
    )
    (site.directory / "token").write_text(TOKEN + "\n")
    with serving(site, "--token-file", site.directory / "token", authorization=f"Bearer {TOKEN}") as client:
        yield site, client


def test_one_job_and_a_batch_get_what_predict_gives(served):
    site, client = served
    jobs = [JOB, record(8, "unknown"), *synthetic_history(30, seed=3)]
    batch = client.post("/v1/estimates", json=jobs).json()
    assert client.post("/v1/estimate", json=JOB).json() == batch[0]
    assert all(line.items() <= reply.items() for line, reply in zip(site.predict(*jobs), batch, strict=True))
    walltime = batch[0]["ranges"]["walltime"]
    assert walltime["low"] < walltime["likely"] < walltime["high"] <= batch[0]["walltime_seconds"]
    assert batch[1]["reasons"]["memory"] == ["the tool has too little history for a model"]


def test_tools_health_metrics_and_docs(served):
    _, client = served
    client.post("/v1/estimate", json=JOB)
    assert MAPPER.removesuffix("/1.1") in client.get("/v1/tools").json()
    assert client.get("/health").json()["status"] == "ok"
    assert 'galaxy_rf_estimates_total{resource="memory",source="model"}' in client.get("/metrics").text
    assert "openapi.json" in client.get("/docs").text


def test_no_reply_shows_what_another_user_typed(served):
    _, client = served
    reply = client.post("/v1/estimate", json=record(1, "titled"))
    assert reply.json()["source"]["walltime"] == "model"
    assert "private" not in reply.text + client.get("/v1/tools").text + client.get("/metrics").text


@pytest.mark.parametrize("authorization", ["", "Bearer wrong", f"Basic {TOKEN}"])
def test_the_token_is_needed_for_all_but_health(served, authorization):
    _, client = served
    headers = {"authorization": authorization}
    codes = [client.get(path, headers=headers).status_code for path in ("/v1/tools", "/metrics", "/health")]
    assert (codes, client.post("/v1/estimate", json=JOB, headers=headers).status_code) == ([401, 401, 200], 401)


def nested(depth):
    return b'{"tool_id": "a", "parameters": ' + b'{"a": ' * depth + b"1" + b"}" * (depth + 1)


@pytest.mark.parametrize(
    ("path", "body", "code"),
    [
        ("estimate", lambda: b" " * 5 * 2**20, 413),
        ("estimate", lambda: (b" " * 2**20 for _ in range(5)), 413),
        ("estimate", lambda: nested(32), 200),
        ("estimate", lambda: nested(33), 422),
        ("estimate", lambda: nested(100_000), 422),
        ("estimate", lambda: b'{"tool_id": "\\ud800"}', 422),
        ("estimates", lambda: b"[" + b",".join([b'{"tool_id": "a"}'] * 1001) + b"]", 422),
    ],
)
def test_size_and_nesting_limits(served, path, body, code):
    reply = served[1].post(f"/v1/{path}", content=body(), headers={"content-type": "application/json"})
    assert reply.status_code == code
    assert len(reply.content) < 1000


@pytest.mark.parametrize(
    ("body", "where"),
    [
        ([{"tool_id": "a", "inputs": [1] * 1900}] * 1000, "body.0.inputs.0"),
        ([{"tool_id": "a", "inputs": [{}] * 100_000}] * 13 + [1], "body.13"),
    ],
)
def test_an_invalid_batch_costs_little_memory_and_names_its_first_fault(site, body, where):
    with TestClient(create_app(site.config_file), base_url="http://localhost") as client:
        content = orjson.dumps(body)
        tracemalloc.start()
        try:
            reply = client.post("/v1/estimates", content=content, headers={"content-type": "application/json"})
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 300 * 2**20
    assert (reply.status_code, re.findall(r"body[.\w]*", reply.text)) == (422, [where])


def test_schemathesis(served):
    site, client = served
    options = ["--max-examples=25", "--seed=1", "--generation-database=none", f"--header=Authorization: Bearer {TOKEN}"]
    command = [PROGRAMS / "schemathesis", "run", f"{client.base_url}/openapi.json", *options]
    done = subprocess.run(command, cwd=site.directory, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


def test_a_load_with_retraining_under_it_has_no_failure_and_picks_up_the_new_models(trained):
    with serving(trained) as client, ThreadPoolExecutor(8) as callers:
        first = client.get("/health").json()["model_version"]
        replies = [callers.submit(client.post, "/v1/estimates", json=[JOB] * (1 + n % 20)) for n in range(600)]
        trained.run("train")
        time.sleep(1.1)
        assert {reply.result().status_code for reply in replies} == {200}
        assert {one["source"]["memory"] for reply in replies for one in reply.result().json()} == {"model"}
        assert client.post("/v1/estimate", json=JOB).json()["model_version"] > first
        assert client.get("/v1/tools", headers={"host": "example.org"}).status_code == 403


def test_any_address_but_loopback_is_refused_without_a_token(site, mocker):
    listen = mocker.patch("uvicorn.run")
    assert "needs --token-file" in site.run("serve", "--host", "0.0.0.0", exit_code=1).stderr
    (site.directory / "token").write_text("\n")
    assert "at least 16" in site.run("serve", "--token-file", site.directory / "token", exit_code=1).stderr
    assert not listen.called
