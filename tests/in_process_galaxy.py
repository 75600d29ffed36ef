"""Galaxy's own job configuration, tools, database, mapper, handler and resubmission code, without a server.

They are held together by the application object that Galaxy ships for its own unit tests. Only the cluster is absent:
`Job.fail` stands for a runner that reports a kill.
"""

import inspect
import sys
from pathlib import Path
from types import SimpleNamespace

import yaml
from galaxy import model
from galaxy.app_unittest_utils.galaxy_mock import MockApp, MockTrans
from galaxy.job_metrics import JobMetrics
from galaxy.jobs import JobConfiguration
from galaxy.jobs.handler import JobHandlerQueue
from galaxy.jobs.runners import JobState
from galaxy.jobs.runners.state_handlers import resubmit
from galaxy.tool_util.parser import get_tool_source
from galaxy.tools import create_tool_from_source
from galaxy.tools.actions import DefaultToolAction
from sites import GB, MAPPER

from galaxy_rf_destinations.galaxy.job_conf import to_yaml
from galaxy_rf_destinations.schedulers import slurm

SAMPLES = Path(__file__).parents[1] / "config"
STATES = JobState.runner_states
RUNNER_STATES = {
    "walltime": STATES.WALLTIME_REACHED,
    "memory": STATES.MEMORY_LIMIT_REACHED,
    "unknown": STATES.UNKNOWN_ERROR,
    "tool": STATES.TOOL_DETECT_ERROR,
}
SIMPLE_INPUTS = """
    <param name="input" type="data" format="data"/>
    <param name="mode" type="select"><option value="fast"/><option value="sensitive"/></param>
"""


def asked(destination):
    return slurm.stated_resources(destination.params, slurm.runner_of(destination.params))


def sample_job_conf(config_file, name="job_conf.sample.yml"):
    text = (SAMPLES / name).read_text().replace("/srv/galaxy/config/galaxy-rf.yml", str(config_file))
    text = text.replace("/srv/galaxy/config/tpv.yml", str(SAMPLES / "tpv.sample.yml"))
    # Written out again, so that no two environments share an anchor's lists.
    return yaml.safe_load(to_yaml(yaml.safe_load(text)))


class Galaxy:
    def __init__(self, directory, database_url=None):
        self.directory = directory
        self.database_url = database_url or f"sqlite:///{directory}/galaxy.sqlite"
        self.app = app = MockApp(database_connection=self.database_url)
        vars(app.config).update(
            default_job_resubmission_condition="",
            job_resource_params_file=str(directory / "absent.xml"),
            job_config_file=str(directory / "job_conf.yml"),
            use_tasked_jobs=False,
            track_jobs_in_database=True,
            server_name="main",
            base_server_name="main",
            attach_to_pools=[],
            tool_secret="secret",
            watch_job_rules=False,
            cache_user_job_count=False,
            job_runner_monitor_sleep=1,
            preferred_object_store_id=None,
        )
        app.application_stack.app, app.application_stack.config = app, app.config
        app.job_metrics = JobMetrics()
        self.tools = {}
        app.toolbox = SimpleNamespace(
            tool_for_job=lambda job, **_: self.tools[job.tool_id], get_tool=lambda name, *_, **__: self.tools[name]
        )
        self.session = app.model.context
        self.user = model.User(email="user@example.org", password="password")
        self.history = model.History(user=self.user)
        self.save(self.history)

    def save(self, *objects):
        self.session.add_all(objects)
        self.session.commit()

    def start(self, job_conf):
        """As after a restart: job_conf.yml is read, and nothing of a job is left in memory."""
        Path(self.app.config.job_config_file).write_text(yaml.safe_dump(job_conf, sort_keys=False))
        self.app.job_config = JobConfiguration(self.app)
        self.handler = JobHandlerQueue(self.app, SimpleNamespace(url_to_destination=None))
        for tool in self.tools.values():
            tool.job_tool_configurations = self.app.job_config.get_job_tool_configurations(tool.all_ids, [])
        if tpv := sys.modules.get("tpv.rules.gateway"):
            tpv.ACTIVE_DESTINATION_MAPPERS.clear()

    def tool(self, tool_id, inputs=SIMPLE_INPUTS, more="", attributes=""):
        path = self.directory / "tool.xml"
        path.write_text(
            f'<tool id="{tool_id}" name="tool" version="1.1" {attributes}>{more}<command>true</command>'
            f'<inputs>{inputs}</inputs><outputs><data name="output" format="txt"/></outputs></tool>'
        )
        self.tools[tool_id] = create_tool_from_source(self.app, get_tool_source(str(path)), config_file=str(path))
        return self.tools[tool_id]

    def dataset(self, size, extension="fastqsanger", state="ok", *, save=True):
        dataset = model.Dataset(state=state)
        dataset.file_size = dataset.total_size = size
        hda = model.HistoryDatasetAssociation(extension=extension, dataset=dataset, history=self.history, flush=False)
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
        """Galaxy's own tool action writes the job's rows."""
        trans = MockTrans(app=self.app, user=self.user, history=self.history)
        trans.get_current_user_roles, trans.get_galaxy_session = list, lambda: None
        trans.check_user_activation, trans.db_dataset_for, trans.log_event = (lambda *_, **__: None,) * 3
        row = DefaultToolAction().execute(tool, trans, incoming=values, history=self.history)[0]
        self.save(row)
        self.session.expire_all()
        return Job(self, row)


class Job:
    def __init__(self, galaxy, row):
        self.galaxy, self.row = galaxy, row

    def map(self):
        self.wrapper = self.galaxy.handler.job_wrapper(self.row)
        return self.wrapper.job_destination

    def dispatch(self):
        self.map()
        return self._queued()

    def fail(self, cause):
        """The next attempt's destination, or None if Galaxy does not resubmit the job."""
        state = SimpleNamespace(
            job_wrapper=self.wrapper,
            job_destination=self.wrapper.job_destination,
            runner_state=RUNNER_STATES[cause],
            runner_state_handled=False,
        )
        self.wrapper.clear_working_directory = lambda: None
        runner = SimpleNamespace(mark_as_resubmitted=lambda state, info: state.job_wrapper.mark_as_resubmitted(info))
        resubmit.failure(self.galaxy.app, runner, state)
        return self._picked_up() if state.runner_state_handled else None

    def lose_node(self):
        """Galaxy's slurm runner resubmits without asking any rule."""
        self.wrapper.mark_as_resubmitted("node failure")
        return self._picked_up()

    def recover(self, *, resubmitted=False):
        recover = self.galaxy.handler._JobHandlerQueue__recover_job_wrapper
        options = {"resubmit": resubmitted} if "resubmit" in inspect.signature(recover).parameters else {}
        self.wrapper = recover(self.row, **options)
        return self.wrapper.job_destination

    def finish(self, state="ok", **metrics):
        self.row.state = state
        for name, value in metrics.items():
            self.row.add_metric("core", name, value)
        self.galaxy.save(self.row)

    def _picked_up(self):
        self.recover(resubmitted=True)
        return self._queued()

    def _queued(self):
        self.wrapper.set_job_destination(self.wrapper.job_destination, external_id="1")
        self.row.set_state("queued")
        self.galaxy.save(self.row)
        return self.wrapper.job_destination
