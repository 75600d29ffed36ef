# Our rule in front of one Slurm environment. `galaxy-rf init --job-conf FILE` prints this for your own.
runners:
  local:
    load: galaxy.jobs.runners.local:LocalJobRunner
  slurm:
    load: galaxy.jobs.runners.slurm:SlurmJobRunner

execution:
  default: rf_slurm
  environments:
    local:
      runner: local

    # The site's own environment. What it states is the fallback, and the default limit.
    slurm: &slurm
      runner: slurm
      native_specification: --partition=normal --account=galaxy --time=72:00:00 --mem=32768
      tags: [cluster]
      env:
        # A Java heap has to follow the memory that the job really gets.
        - execute: export _JAVA_OPTIONS="-Xmx$(( ${GALAXY_MEMORY_MB:-$SLURM_MEM_PER_NODE} * 9 / 10 ))m"

    # Send jobs here. It answers with slurm or slurm_rf, with the time, memory and cores replaced.
    rf_slurm:
      runner: dynamic
      type: python
      rules_module: galaxy_rf_destinations.rules
      function: tailor
      config_file: /srv/galaxy/config/galaxy-rf.yml
      environment: slurm

    # The twin: the same environment, named with _rf, plus retries. Lowered jobs run here.
    # Without it the rule lowers nothing. Put no bound on `attempt`: the rule ends the retries itself.
    slurm_rf:
      <<: *slurm
      resubmit:
        - {condition: walltime_reached, environment: rf_retry_walltime}
        - {condition: memory_limit_reached, environment: rf_retry_memory}
        - {condition: any_failure, environment: rf_retry_unknown}

    # One set of these serves every twin.
    rf_retry_walltime: &retry
      runner: dynamic
      type: python
      rules_module: galaxy_rf_destinations.rules
      function: retry
      cause: walltime
    rf_retry_memory: {<<: *retry, cause: memory}
    rf_retry_unknown: {<<: *retry, cause: unknown}

tools:
  - {class: local, environment: local}

limits:
  # Limit a tag, not an id, so that jobs on the environment and on its twin count together.
  - {type: environment_user_concurrent_jobs, tag: cluster, value: 20}
