"""A site's directory, driven through the galaxy-rf command. All histories in these tests are synthetic."""

import json
from datetime import datetime, timedelta
from types import MappingProxyType

import yaml
from click.testing import CliRunner

from galaxy_rf_destinations.cli import main
from galaxy_rf_destinations.history.store import open_history

GB = 2**30
MAPPER = "toolshed.example.org/repos/synthetic/read_mapper/read_mapper/1.1"


def record(number, tool_id="tool", *, size=GB, extension="txt", runtime=600, peak=None, metrics=(), **fields):
    """One finished job. Each comes six hours after the last, from another user."""
    created = datetime(2025, 1, 1) + timedelta(hours=6 * number)
    measured = {"runtime_seconds": runtime, "memory.peak": peak, "galaxy_slots": 1, **dict(metrics)}
    return {
        "id": number,
        "tool_id": tool_id,
        "state": "ok",
        "create_time": created.isoformat(),
        "user": number % 37 + 1,
        "inputs": [{"name": "input", "extension": extension, "size": size}],
        "metrics": {name: value for name, value in measured.items() if value is not None},
        **fields,
    }


class Site:
    # Without a PATH, we cannot ask whatever Slurm this machine has. tests/stack gives it one of its own.
    environment = MappingProxyType({"PATH": ""})

    def __init__(self, directory):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self.config_file, self.data_dir = directory, directory / "galaxy-rf.yml", directory / "rf"
        self.configure()

    def configure(self, **settings):
        self.config_file.write_text(yaml.safe_dump({"data_dir": str(self.data_dir), **settings}, sort_keys=False))

    def run(self, command, *arguments, exit_code=0):
        words = [command, *map(str, arguments), "--config", str(self.config_file)]
        asks_slurm = command in ("check", "init") or "sacct" in arguments
        result = CliRunner().invoke(main, words, catch_exceptions=False, env=self.environment if asks_slurm else None)
        assert exit_code in (result.exit_code, None), result.output
        return result

    def write(self, records, name="jobs.jsonl"):
        path = self.directory / name
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    def stored(self, data_dir=None):
        with open_history(data_dir or self.data_dir) as history:
            return [run for tool in history.tools() for run in history.runs(tool)]

    def import_text(self, *texts, options=(), exit_code=0):
        paths = [self.directory / f"source-{number}.txt" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return self.run("import", *paths, *options, exit_code=exit_code)

    def learn(self, records):
        self.run("import", self.write(records))
        return self.run("train")

    def predict(self, *records):
        return [json.loads(line) for line in self.run("predict", self.write(records)).stdout.splitlines()]

    def check(self, job_conf, **galaxy_settings):
        path = self.directory / "galaxy.yml"
        path.write_text(yaml.safe_dump({"galaxy": {"job_config": job_conf, **galaxy_settings}}))
        return self.run("check", "--galaxy-config", path, exit_code=None).stdout

    def json(self, command, *arguments, exit_code=0):
        return json.loads(self.run(command, *arguments, "--json", exit_code=exit_code).stdout)
