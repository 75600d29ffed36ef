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
from galaxy_rf_destinations.models import access, store
from galaxy_rf_destinations.models.access import Readers


@contextmanager
def sole_writer(data_dir: Path) -> Iterator[None]:
    make_public_directory(data_dir / "models")
    try:
        with FileLock(data_dir / "models" / "lock", timeout=0):
            yield
    except Timeout:
        raise InputError(f"another galaxy-rf is writing models to {data_dir}; try again when it has ended") from None


def write_atomically(path: Path, data: bytes, readers: Readers | None = None) -> None:
    """Without `readers`, anyone may read it."""
    make_public_directory(path.parent)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if readers is None:
                os.fchmod(descriptor, 0o644)
            else:
                access.restrict(descriptor, readers)
            os.fsync(descriptor)
        partial.replace(path)
    except OSError as error:  # a full disk's error names no file
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)


def write_file(data_dir: Path, data: bytes, readers: Readers = ()) -> str:
    name = store.digest(data)
    write_atomically(store.file_path(data_dir, name), data, readers)
    return name


def publish(data_dir: Path, manifest: dict[str, Any], readers: Readers = ()) -> str:
    """Stores a run, and makes it live unless another is held."""
    data = orjson.dumps({"format_version": store.FORMAT_VERSION, **manifest})
    version = f"{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%f}"[:-3] + f"Z-{store.digest(data)[:8]}"
    write_atomically(store.manifest_path(data_dir, version), data, readers)
    if not is_held(data_dir):
        make_live(data_dir, version)
    return version


def restrict_all(data_dir: Path, readers: Readers) -> None:
    files = store.file_path(data_dir, "any").parent.glob("*.npz")
    for path in (*files, *(store.manifest_path(data_dir, version) for version in versions(data_dir))):
        access.restrict_stored(path, readers)


def is_held(data_dir: Path) -> bool:
    return store.hold_path(data_dir).exists()


def lift_hold(data_dir: Path, version: str) -> None:
    make_live(data_dir, version)
    store.hold_path(data_dir).unlink(missing_ok=True)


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
    try:
        live = store.live_version(data_dir)
        store.read_manifest(data_dir, live)
    except InputError:  # handlers may still be using a held run, and we cannot tell which files are its
        return
    known, needed = versions(data_dir), set()
    kept = {*known[-keep:], live}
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


def roll_back(data_dir: Path, version: str | None, readers: Readers | None = None) -> str:
    """To `version`, or else to the run before the live one. Any but the newest is held. A damaged run is refused."""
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
        if readers is not None:
            restrict_all(data_dir, readers)
        if version == known[-1]:
            lift_hold(data_dir, version)
        else:
            write_atomically(store.hold_path(data_dir), b"")  # first, so that an older run is never live unheld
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
            state, tools = "live" if version == live else "", len(store.Models(data_dir, version).files)
        except InputError:
            state, tools = "unusable", 0
        rows.append((version, f"{state}, held" if version == live and is_held(data_dir) else state, tools))
    return rows
