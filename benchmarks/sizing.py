"""Train on the past, decide later jobs with their outcomes stripped, and score the requests with score.py."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import orjson
from harness import DATA, SHARED, before_dispatch, galaxy_rf, org_years, read_records, write_config, write_records


def decide_and_score(directory: Path, past: list[Path], later: Path, settings: str = "") -> dict[str, Any]:
    config = write_config(directory, settings)
    print(galaxy_rf("import", *past, "--config", config).decode())
    galaxy_rf("train", "--config", config)
    jobs = write_records(directory / "jobs.jsonl", map(before_dispatch, read_records(later)))
    decisions = directory / "decisions.jsonl"
    decisions.write_bytes(galaxy_rf("predict", jobs, "--config", config))
    command = [sys.executable, SHARED / "score.py", "--past", *past, "--later", later, "--decisions", decisions]
    return orjson.loads(subprocess.check_output(command))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(decide_and_score(Path(scratch, "org"), org_years(2014, 2017), org_years(2018, 2018)[0]))
        eu, roomy = DATA / "usegalaxy-eu", "limits: {max_memory: 1TB}"
        print(decide_and_score(Path(scratch, "eu"), [eu / "past.jsonl.gz"], eu / "later.jsonl.gz", roomy))
