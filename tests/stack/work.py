"""The test stack's tool: waits to be let go, sleeps, holds memory, and reports what it was given."""

import atexit
import json
import os
import resource
import sys
import time
from pathlib import Path


@atexit.register
def write_usage():
    """Where Galaxy's cgroup plugin looks."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    for name, value in (
        ("memory/memory.max_usage_in_bytes", usage.ru_maxrss * 1024),
        ("cpu,cpuacct/cpuacct.usage", round((usage.ru_utime + usage.ru_stime) * 1e9)),
    ):
        path = Path(os.environ["_GALAXY_JOB_TMP_DIR"], name)
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"{value}\n")


gates, extra_files = sys.argv[1], Path(sys.argv[2])
megabytes, seconds, least_megabytes = map(int, sys.argv[3:])
attempt = os.environ["SLURM_JOB_ID"]
print("started", flush=True)
extra_files.mkdir(exist_ok=True)
(extra_files / attempt).write_text("extra")
if gates:
    gate = Path(gates, attempt)
    gate.touch()
    while gate.exists():
        time.sleep(0.5)
if int(os.environ["GALAXY_MEMORY_MB"]) < least_megabytes:
    sys.exit("The tool's own error")
time.sleep(seconds)
held = b"x" * (megabytes * 2**20)
time.sleep(3)  # Slurm looks at memory once a second

print(
    json.dumps({name: os.environ.get(name) for name in ("GALAXY_SLOTS", "GALAXY_MEMORY_MB", "SECRET", "_JAVA_OPTIONS")})
)
