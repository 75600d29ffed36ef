"""The test stack's tool: waits for a file, sleeps, holds memory, and reports what it was given."""

import json
import os
import resource
import sys
import time
from pathlib import Path

gate, megabytes, seconds = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
print("started", flush=True)
while not gate.exists():
    time.sleep(0.5)
time.sleep(seconds)
held = b"x" * (megabytes * 2**20)
time.sleep(3)  # Slurm looks at memory once a second

usage = resource.getrusage(resource.RUSAGE_SELF)
for name, value in (
    ("memory/memory.max_usage_in_bytes", usage.ru_maxrss * 1024),
    ("cpu,cpuacct/cpuacct.usage", round((usage.ru_utime + usage.ru_stime) * 1e9)),
):
    path = Path(os.environ["_GALAXY_JOB_TMP_DIR"], name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"{value}\n")
print(
    json.dumps({name: os.environ.get(name) for name in ("GALAXY_SLOTS", "GALAXY_MEMORY_MB", "SITE", "_JAVA_OPTIONS")})
)
