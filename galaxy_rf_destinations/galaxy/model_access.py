"""Whether Galaxy's user can read the models, which `check` cannot find by trying when it runs as another account."""

import os
from collections.abc import Iterator
from pathlib import Path

from galaxy_rf_destinations.config import Config
from galaxy_rf_destinations.core.directories import account_name
from galaxy_rf_destinations.galaxy.findings import Finding
from galaxy_rf_destinations.galaxy.job_conf import JobConf
from galaxy_rf_destinations.models import access, store

_WRITTEN_BY_GALAXY = ("job_working_directory", "new_file_path", "file_path", "data_dir")


def unreadable_models(config: Config, config_file: Path, job_conf: JobConf | None, version: str) -> Iterator[Finding]:
    manifest, readers = store.manifest_path(config.data_dir, version), access.readers(config, config_file)
    if job_conf and not config.galaxy_user:
        readers = _galaxys_user(job_conf) or readers or access.owners(job_conf.path)
    fix = "set galaxy_user to the account that runs Galaxy, and run galaxy-rf train"
    for uid in readers:
        if not access.can_read(uid, manifest):
            yield Finding("error", f"{account_name(uid)} cannot read the models, so no job would be sized", fix)
    if not readers and os.geteuid() == 0 and not manifest.stat().st_mode & 0o044:
        owner = account_name(manifest.stat().st_uid)
        yield Finding("note", f"only {owner} can read the models; if Galaxy runs as another account, set galaxy_user")


def _galaxys_user(job_conf: JobConf) -> access.Readers:
    paths = (Path(str((job_conf.settings or {}).get(key))) for key in _WRITTEN_BY_GALAXY)
    return access.owners(*filter(Path.is_absolute, paths))[:1]
