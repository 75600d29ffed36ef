"""What a configuration still holds of release 0.1's way in, through twin environments."""

from collections.abc import Iterator

from galaxy_rf_destinations.galaxy.findings import Finding
from galaxy_rf_destinations.galaxy.job_conf import Entry, JobConf
from galaxy_rf_destinations.galaxy.tpv_files import local_rules
from galaxy_rf_destinations.galaxy.wiring import calls_our_rule
from galaxy_rf_destinations.schedulers.slurm import dialect_of, sbatch_arguments

_WHEN = "once no job runs on a twin, as CHANGELOG.md says"
_OLD_HEAP = "${GALAXY_MEMORY_MB:-$SLURM_MEM_PER_NODE}"


def is_twin(job_conf: JobConf, entry: Entry) -> bool:
    targets = [target for rule in entry.resubmit for target in job_conf.named(rule.get("environment"))]
    has_retry_rules = any(calls_our_rule(target.params, "retry") for target in targets)
    return entry.id.endswith("_rf") and (has_retry_rules or entry.id.removesuffix("_rf") in job_conf.environments)


def leftovers(job_conf: JobConf) -> Iterator[Finding]:
    for entry in job_conf.environments.values():
        if is_twin(job_conf, entry):
            yield Finding("warning", f"{entry.id} is a twin environment, which gets no more jobs", f"remove it {_WHEN}")
        elif calls_our_rule(entry.params, "retry"):
            yield Finding("warning", f"{entry.id} calls function: retry, but our runner retries", f"remove it {_WHEN}")
        elif _OLD_HEAP in str(entry.env) and not _states_mem(entry):
            problem = f"the Java heap line of {entry.id} is a shell error without --mem, and skips the rest of its env"
            yield Finding("error", problem, "take the line from config/job_conf.sample.yml")
        for name, content in local_rules(job_conf, entry):
            if "galaxy_rf_destinations" in str(content):
                problem = f"{name} calls our tpv.cores or tpv.mem, which now change nothing"
                yield Finding("warning", problem, "remove those expressions")


def _states_mem(entry: Entry) -> bool:
    return any(word.partition("=")[0] == "--mem" for word in sbatch_arguments(entry.params, dialect_of(entry.params)))
