"""The sandbox of `dry-run`, with jobs that Galaxy's own tool action writes. Only the cluster is absent."""

from pathlib import Path

import yaml
from galaxy import model
from galaxy.app_unittest_utils.galaxy_mock import MockTrans
from galaxy.tools.actions import DefaultToolAction
from sites import GB, MAPPER

from galaxy_rf_destinations.galaxy.sandbox import Sandbox, SandboxJob
from galaxy_rf_destinations.history.records import requested

SAMPLES = Path(__file__).parents[1] / "config"
SIMPLE_INPUTS = """
    <param name="input" type="data" format="data"/>
    <param name="mode" type="select"><option value="fast"/><option value="sensitive"/></param>
"""


def asked(destination):
    return requested(destination.params)


def sample_job_conf(config_file):
    text = (SAMPLES / "job_conf.sample.yml").read_text()
    return yaml.safe_load(text.replace("/srv/galaxy/config/galaxy-rf.yml", str(config_file)))


def our_rule(config_file, environment):
    rule = {"runner": "dynamic", "type": "python", "rules_module": "galaxy_rf_destinations.rules", "function": "tailor"}
    return rule | {"config_file": str(config_file), "environment": environment}


def tpv_dispatcher(**sources):
    rule = {"runner": "dynamic", "type": "python", "rules_module": "tpv.rules", "function": "map_tool_to_destination"}
    return rule | sources


class Galaxy(Sandbox):
    def tool(self, tool_id, inputs=SIMPLE_INPUTS, more=""):
        return super().tool(tool_id, "1.1", f"{more}<inputs>{inputs}</inputs>")

    def dataset(self, size, extension="fastqsanger", state="ok", *, save=True):
        hda = self.new_dataset(size, extension, state)
        if save:
            self.save(hda)
        return hda

    def collection(self, datasets):
        collection = model.DatasetCollection(collection_type="list")
        elements = [
            model.DatasetCollectionElement(
                collection=collection, element=hda, element_index=place, element_identifier=str(place)
            )
            for place, hda in enumerate(datasets)
        ]
        hdca = model.HistoryDatasetCollectionAssociation(collection=collection, history=self.history, hid=1)
        self.save(hdca, *elements)
        return hdca

    def job(self, tool_id=MAPPER, size=GB, **tool_options):
        return self.submit(self.tool(tool_id, **tool_options), input=self.dataset(size), mode="fast")

    def submit(self, tool, **values):
        trans = MockTrans(app=self.app, user=self.user, history=self.history)
        trans.get_current_user_roles, trans.get_galaxy_session = list, lambda: None
        trans.check_user_activation, trans.db_dataset_for, trans.log_event = (lambda *_, **__: None,) * 3
        row = DefaultToolAction().execute(tool, trans, incoming=values, history=self.history)[0]
        self.save(row)
        self.session.expire_all()
        return Job(self, row)


class Job(SandboxJob):
    def sized(self):
        """The destination that the runner would store, with the job left new."""
        self.pick_up()
        return self.runner.destination_for(self.wrapper)

    def dispatch(self):
        self.pick_up()
        return self.submit()

    def retry(self, failure):
        """The next attempt's destination, or None if the job ends."""
        self.fail(failure)
        return self.dispatch() if self.goes_on else None

    def lose_node(self):
        """Galaxy's slurm runner resubmits without asking any handler."""
        self.wrapper.mark_as_resubmitted("node failure")
        return self.dispatch()

    def finish(self, state="ok", **metrics):
        self.row.state = state
        for name, value in metrics.items():
            self.row.add_metric("core", name, value)
        self.sandbox.save(self.row)

    @property
    def output(self):
        return self.row.output_datasets[0].dataset

    @property
    def directory(self):
        return Path(self.wrapper.working_directory)
