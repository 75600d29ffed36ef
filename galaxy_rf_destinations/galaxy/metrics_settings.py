"""Which of Galaxy's metrics plugins measure the jobs of an environment."""

from typing import Any
from xml.etree import ElementTree

from galaxy_rf_destinations.config import read_yaml
from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.galaxy.job_conf import JobConf, environment_entries


def plugins_on(job_conf: JobConf, environment_id: str) -> list[str]:
    own = environment_entries(job_conf.document).get(environment_id, {}).get("metrics")
    if isinstance(own, dict) and own.get("src") == "disabled":
        return []
    return _types(own) if isinstance(own, list) else _default_plugins(job_conf)


def _default_plugins(job_conf: JobConf) -> list[str]:
    settings = job_conf.settings or {}
    path = job_conf.config_dir / str(settings.get("job_metrics_config_file") or "job_metrics_conf.xml")
    if settings.get("job_metrics") is not None or not path.is_file():
        return _types(settings.get("job_metrics"))
    if path.suffix != ".xml":
        return _types(read_yaml(path))
    try:
        return [element.tag for element in ElementTree.parse(path).getroot()]
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not valid XML: {error}") from None


def _types(plugins: Any) -> list[str]:
    return [plugin.get("type", "") for plugin in plugins or () if isinstance(plugin, dict)]
