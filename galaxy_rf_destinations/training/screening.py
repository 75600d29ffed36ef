"""Which features a tool's model gets, after section 4.5 of Tyryshkina et al. (2019)."""

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from galaxy_rf_destinations.config import ToolSettings, Training
from galaxy_rf_destinations.core.errors import InputError
from galaxy_rf_destinations.core.jobs import Job
from galaxy_rf_destinations.models.features import PARAMETER, TOTAL_SIZE, Encoder, Features, read_features, token

MAX_FEATURES = 120
# The paper's list, less `reference_source`, which holds an aligner's genome.
# `id` must be a whole word, so that `grid` and `hybrid` stay.
_IRRELEVANT = re.compile(r"^(chromInfo|job_resource|rg(?![a-z]))|((?<![a-zA-Z])id|I[dD]|indices|identifier)$")


def learnable_features(job: Job) -> tuple[Features, bool]:
    """Also whether its parameters are beyond the limits, and so left out."""
    try:
        return read_features(job), False
    except InputError:
        return read_features(replace(job, parameters={})), True


def screen(jobs: Sequence[Features], training: Training, settings: ToolSettings) -> Encoder:
    """The first column is always the total size. Categories are coded by how common they are."""
    columns: dict[str, list[float | str]] = defaultdict(list)
    for features in jobs:
        for name, value in features.items():
            columns[name].append(value)

    names, categories = [TOTAL_SIZE], {}
    for name, values in sorted(columns.items(), key=lambda item: (-len(item[1]), item[0])):
        parameter = name.removeprefix(PARAMETER) if name.startswith(PARAMETER) else None
        kept = _listed(parameter, settings.keep_parameters)
        if name == TOTAL_SIZE or _listed(parameter, settings.drop_parameters):
            continue
        counts = Counter(values)
        numeric = sum(count for value, count in counts.items() if type(value) is float) > 0.9 * len(values)
        if not kept and (
            len(names) >= MAX_FEATURES
            or (len(counts) == 1 and len(values) == len(jobs))
            or values == columns.get(TOTAL_SIZE)
            or (parameter and _IRRELEVANT.search(parameter))
            or (parameter and len(values) < (1 - training.max_undeclared_share) * len(jobs))
            or (parameter and not numeric and len(counts) > training.max_categories)
        ):
            continue
        names.append(name)
        if not numeric:
            categories[name] = {token(value): float(code) for code, (value, _) in enumerate(counts.most_common())}
    return Encoder(names, categories)


def _listed(parameter: str | None, patterns: tuple[str, ...]) -> bool:
    """A section's name stands for all that is in it."""
    return parameter is not None and any(
        fnmatch.fnmatchcase(parameter, pattern) or parameter.startswith(pattern + "|") for pattern in patterns
    )
