# TPV rules that know nothing of us.
global:
  default_inherits: default

tools:
  default:
    abstract: true
    cores: 1
    mem: cores * 3.8
    env:
      _JAVA_OPTIONS: -Xmx{int(mem)}G -Xms1G
      OMP_NUM_THREADS: "{cores}"
      TOKEN: a-secret-of-the-site
  .*/read_mapper/.*:
    cores: 8
    mem: 30

destinations:
  cluster:
    runner: slurm
    params:
      native_specification: --partition=normal --nodes=1 --ntasks={cores} --mem={round(mem * 1024)} --time=36:00:00
