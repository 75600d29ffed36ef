# A site with one Slurm environment. Only the two marked lines are ours; `galaxy-rf init` prints them for your own file.
runners:
  local:
    load: galaxy.jobs.runners.local:LocalJobRunner
  slurm:
    load: galaxy_rf_destinations.runners:SlurmJobRunner    # ours, in place of galaxy.jobs.runners.slurm:SlurmJobRunner
    config_file: /srv/galaxy/config/galaxy-rf.yml          # ours

execution:
  default: slurm
  environments:
    local:
      runner: local

    # A job without an estimate gets this request, and a job that we sized too low comes back to it.
    slurm:
      runner: slurm
      native_specification: --partition=normal --account=galaxy --time=72:00:00 --mem=32768
      env:
        # A Java heap of nine tenths of what Slurm gives the job, whether by --mem or by --mem-per-cpu.
        - execute: >-
            mb=${SLURM_MEM_PER_NODE:-$(( ${SLURM_MEM_PER_CPU:-0} * ${SLURM_CPUS_ON_NODE:-1} ))};
            [ "$mb" -eq 0 ] || export _JAVA_OPTIONS="-Xmx$(( mb * 9 / 10 ))m"

tools:
  - {class: local, environment: local}
