import json


def by_parameter(job):
    return json.loads(job.raw_param_dict()["via"])
