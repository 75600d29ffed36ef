# TPV rules that use our estimates. It goes with job_conf.tpv.sample.yml; see docs/tpv.md.
global:
  default_inherits: default

tools:
  default:
    abstract: true
    cores: 1
    mem: cores * 3.8
    context:
      walltime: "36:00:00"
  .*/read_mapper/.*:
    cores: 8
    mem: 30

destinations:
  slurm:
    runner: slurm
    # The tool's own cores and mem go in, as the fallback. Ours come out.
    cores: |
      from galaxy_rf_destinations import tpv
      tpv.cores(cores)
    mem: |
      from galaxy_rf_destinations import tpv
      tpv.mem(mem)
    params:
      # The time stated here is the fallback, and the rule replaces it.
      native_specification: --partition=normal --nodes=1 --ntasks={cores} --mem={round(mem * 1024)} --time={walltime}
    env:
      _JAVA_OPTIONS: -Xmx{int(mem * 900)}m
