# Our rule in front of TPV, which keeps doing the routing. It goes with tpv.sample.yml; see docs/tpv.md.
runners:
  slurm:
    load: galaxy.jobs.runners.slurm:SlurmJobRunner

execution:
  default: rf_tpv_dispatcher
  environments:
    tpv_dispatcher:
      runner: dynamic
      type: python
      rules_module: tpv.rules
      function: map_tool_to_destination
      tpv_config_files: [/srv/galaxy/config/tpv.yml]

    rf_tpv_dispatcher:
      runner: dynamic
      type: python
      rules_module: galaxy_rf_destinations.rules
      function: tailor
      config_file: /srv/galaxy/config/galaxy-rf.yml
      environment: tpv_dispatcher

    # One static twin for each TPV destination that may be lowered: its name plus _rf.
    # After a restart, Galaxy finds a running job's retry rules only here.
    # Its params are used only if TPV fails to map a retry.
    slurm_rf:
      runner: slurm
      native_specification: --partition=normal
      resubmit:
        - {condition: walltime_reached, environment: rf_retry_walltime}
        - {condition: memory_limit_reached, environment: rf_retry_memory}
        - {condition: any_failure, environment: rf_retry_unknown}

    rf_retry_walltime: &retry
      runner: dynamic
      type: python
      rules_module: galaxy_rf_destinations.rules
      function: retry
      cause: walltime
    rf_retry_memory: {<<: *retry, cause: memory}
    rf_retry_unknown: {<<: *retry, cause: unknown}
