import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from servers import Galaxy, PostgreSQL, Slurm
from stack import Stack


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
        yield Stack(directory, postgresql, slurm, server)
    finally:
        server.stop()


@pytest.fixture
def stack(_stack):
    yield _stack
    _stack.configure()
