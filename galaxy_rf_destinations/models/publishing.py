"""Writing models so that a handler sees one whole training run, whenever we are killed."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import orjson
from filelock import FileLock, Timeout

from galaxy_rf_destinations.core.directories import make_public_directory
from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.models import store


@contextmanager
def sole_writer(data_dir: Path) -> Iterator[None]:
    make_public_directory(data_dir / "models")
    try:
        with FileLock(data_dir / "models" / "lock", timeout=0):
            yield
    except Timeout:
        raise InputError(f"another galaxy-rf is writing models to {data_dir}; try again when it has ended") from None


def write_atomically(path: Path, data: bytes) -> None:
    make_public_directory(path.parent)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        partial.chmod(0o644)
        partial.replace(path)
    except OSError as error:  # a full disk's error names no file
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)


def write_file(data_dir: Path, data: bytes) -> str:
    name = store.digest(data)
    write_atomically(store.file_path(data_dir, name), data)
    return name


def publish(data_dir: Path, manifest: dict[str, Any]) -> str:
    data = orjson.dumps({"format_version": store.FORMAT_VERSION, **manifest})
    version = f"{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%f}"[:-3] + f"Z-{store.digest(data)[:8]}"
    write_atomically(store.manifest_path(data_dir, version), data)
    make_live(data_dir, version)
    return version


def make_live(data_dir: Path, version: str) -> None:
    write_atomically(store.live_path(data_dir), f"{version}\n".encode())


def versions(data_dir: Path) -> list[str]:
    """Oldest first."""
    names = (path.stem for path in store.manifest_path(data_dir, "any").parent.glob("*.json"))
    return sorted(filter(store.VERSION_NAME.fullmatch, names))


def trained_at(version: str) -> datetime:
    return datetime.strptime(version[:15], "%Y%m%dT%H%M%S").replace(tzinfo=timezone.utc)


def prune(data_dir: Path, keep: int) -> None:
    """Removes all but the last `keep` runs and the live one, and whatever killed runs left behind."""
    known, needed = versions(data_dir), set()
    kept = {*known[-keep:], store.live_version(data_dir)}
    for version in known:
        if version not in kept:
            store.manifest_path(data_dir, version).unlink()
            continue
        with suppress(InputError):  # a damaged run needs no files
            manifest = store.read_manifest(data_dir, version)
            needed.update([manifest["calibration"], *manifest["borrowed"].values()])
            needed.update(entry[part] for entry in manifest["tools"].values() for part in ("model", "trials"))
    files = store.file_path(data_dir, "any").parent
    for path in (*files.glob("*.npz"), *files.parent.rglob(".partial-*")):
        if path.stem not in needed:
            path.unlink()


def roll_back(data_dir: Path, version: str | None) -> str:
    """To `version`, or else to the run before the live one. A damaged run is refused."""
    with sole_writer(data_dir):
        known = versions(data_dir)
        if version is None:
            live = store.live_version(data_dir)
            version = max((name for name in known if name < live), default=None)
            if version is None:
                raise InputError(f"there is no training run before {live}")
        if version not in known:
            raise InputError(f"there is no training run {version}; galaxy-rf models lists them")
        store.Models(data_dir, version).load_all()
        make_live(data_dir, version)
    return version


def describe(data_dir: Path) -> list[tuple[str, str, int]]:
    """Each run, newest first, with its state and how many tools it has models for."""
    known, live, rows = versions(data_dir), None, []
    try:
        live = store.live_version(data_dir)
    except InputError:
        if not known:
            raise
    for version in reversed(known):
        try:
            rows.append((version, "live" if version == live else "", len(store.Models(data_dir, version).files)))
        except InputError:
            rows.append((version, "unusable", 0))
    return rows
