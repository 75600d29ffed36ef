"""The package that job_conf.yml names as rules_module. Galaxy imports every module in it, so there is one."""
