"""Amounts in `env` that hang on a job's memory or cores."""

import pytest

from galaxy_rf_destinations.galaxy.ties import following, kept_by

SITES = {"memory": 30 * 1024, "cores": 8}
OURS = {"memory": 3 * 1024, "cores": 2}


def entry(text):
    name, _, value = text.partition("=")
    return {"execute": text} if " " in name else {"name": name, "value": value}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("_JAVA_OPTIONS=-Xmx30G -Xms1G -Djava.io.tmpdir=$TMP", "_JAVA_OPTIONS=-Xmx3072m -Xms1G -Djava.io.tmpdir=$TMP"),
        ("SINGULARITYENV__JAVA_OPTIONS=-Xmx27g -Xms27g", "SINGULARITYENV__JAVA_OPTIONS=-Xmx2764m -Xms2764m"),
        ("_JAVA_OPTIONS=-Xmx2g", "_JAVA_OPTIONS=-Xmx2g"),
        ("_JAVA_OPTIONS=-Xmx8g", "_JAVA_OPTIONS=-Xmx2304m"),
        ("_JAVA_OPTIONS=-Xmx64g -XX:ParallelGCThreads=8", "_JAVA_OPTIONS=-Xmx3072m -XX:ParallelGCThreads=2"),
        ("GALAXY_MEMORY_MB=30720", "GALAXY_MEMORY_MB=3072"),
        ("GALAXY_MEMORY_MB_PER_SLOT=3840", "GALAXY_MEMORY_MB_PER_SLOT=1536"),
        ('export GALAXY_MEMORY_MB="30720" GALAXY_SLOTS=8', 'export GALAXY_MEMORY_MB="3072" GALAXY_SLOTS=2'),
        ("OMP_NUM_THREADS=8", "OMP_NUM_THREADS=2"),
        ("OMP_THREAD_LIMIT=4", "OMP_THREAD_LIMIT=2"),
        ("OPENBLAS_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1"),
    ],
)
def test_an_amount_that_we_can_read_moves_with_the_request(before, after):
    assert kept_by([entry(before)], {}, SITES) == {}
    assert following([entry(before)], SITES, OURS) == [entry(after)]
    assert following([entry(before)], SITES, SITES | {"walltime": 60}) == [entry(before)]


def test_java_can_start_in_the_least_memory_and_a_wrapper_is_told_a_whole_gigabyte():
    env = [entry("_JAVA_OPTIONS=-Xmx3G -Xms1G"), entry("GALAXY_MEMORY_MB=3500")]
    assert following(env, {"memory": 3891}, {"memory": 1024}) == [
        entry("_JAVA_OPTIONS=-Xmx808m -Xms768m"),
        entry("GALAXY_MEMORY_MB=1024"),
    ]


def test_a_derived_heap_grows_with_the_memory_and_a_chosen_one_does_not():
    env = [entry("A=-Xmx30g -Xms1g"), entry("B=-Xmx4g")]
    assert following(env, SITES, SITES | {"memory": 60 * 1024}) == [entry("A=-Xmx61440m -Xms1g"), entry("B=-Xmx4g")]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("SHOVILL_RAM=16", ["memory"]),
        ("DISCO_MAX_MEMORY=30.0", ["memory"]),
        ("MONO_GC_PARAMS=max-heap-size=30g", ["memory"]),
        ("SORT_OPTIONS=-S 20G", ["memory"]),
        ("BUDGET=30", ["memory"]),
        ("BUDGET=27648", ["memory"]),
        ("ulimit -v 31457280", ["memory"]),
        ("_JAVA_OPTIONS=-Xmx$((30 * 900))m", ["memory"]),
        ("_JAVA_OPTIONS=-Xmx30g -Xmn8g", ["memory"]),
        ("SORT=--parallel=$GALAXY_SLOTS -S 20G", ["memory"]),
        ("MAKEFLAGS=-j8", ["cores"]),
        ("WORKERS=8", ["cores"]),
        ("_JAVA_OPTIONS=-XX:MaxRAMPercentage=80", []),
        ("LIMIT=$((GALAXY_SLOTS * 8)) $GALAXY_MEMORY_MB", []),
        ("module load java/8 samtools/1.30", []),
        ("LC_ALL=en_US.UTF-8", []),
        ("TMPDIR=/scratch/mem/8", []),
    ],
)
def test_an_amount_that_we_cannot_read_keeps_its_resource(text, kept):
    reasons = kept_by([entry(text)], {}, SITES)
    assert list(reasons) == kept
    assert not any(character.isdigit() for reason in reasons.values() for character in reason)


def test_a_containers_own_limits_keep_theirs():
    assert list(kept_by([], {"singularity_run_extra_arguments": "--nv --memory 30G"}, SITES)) == ["memory"]
    assert list(kept_by([], {"singularity_run_extra_arguments": "--cpus=8"}, SITES)) == ["cores"]
    assert list(kept_by([], {"singularity_run_extra_arguments": "--env _JAVA_OPTIONS=-Xmx3g"}, SITES)) == ["memory"]
    assert kept_by([], {"singularity_run_extra_arguments": "--nv --memory ${GALAXY_MEMORY_MB}M"}, SITES) == {}
