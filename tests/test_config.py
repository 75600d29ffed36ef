from pathlib import Path

import pytest
import yaml
from sites import MAPPER

from galaxy_rf_destinations.config import Config, Training, load_config
from galaxy_rf_destinations.core.errors import InputError

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "config/galaxy-rf.sample.yml"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "rf.yml").write_text(f"data_dir: rf\n{text}\n")
        return load_config(tmp_path / "rf.yml")

    return load


def test_the_sample_states_every_key_at_its_default():
    sample = load_config(SAMPLE)
    default = Config(data_dir=sample.data_dir)
    assert yaml.safe_load(SAMPLE.read_text()).keys() == Config.model_fields.keys()
    assert sample.for_tool("any") == default.for_tool("any")
    assert (sample.training, sample.user_fields) == (default.training, default.user_fields)


def test_the_samples_commented_examples_load(tmp_path):
    lines = (
        line.replace("  # ", "  ") if line.startswith("  # ") and ":" in line else line
        for line in SAMPLE.read_text().splitlines()
    )
    (tmp_path / "rf.yml").write_text("\n".join(lines))
    config = load_config(tmp_path / "rf.yml")
    assert (len(config.tools), len(config.routing), config.limits.max_cores) == (5, 3, 16)


def test_the_reference_names_every_key():
    reference = (ROOT / "docs/configuration.md").read_text()
    assert [key for key in (*Config.model_fields, *Training.model_fields) if key not in reference] == []


@pytest.mark.parametrize("spelling", ["72:00:00", '"72:00:00"', "72h", "3d", "3-00:00:00", "4320 min", "2d 24h"])
def test_durations(load, spelling):
    assert load(f"fallback:\n  walltime: {spelling}").fallback.walltime == 72 * 3600


@pytest.mark.parametrize("spelling", ["32GB", "32G", "32 GiB", "32gb", "32768MB", "0.03125TB"])
def test_sizes(load, spelling):
    assert load(f"fallback: {{memory: {spelling}}}").fallback.memory == 32768


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("fallback: {walltime: 72}", ["fallback.walltime", "72", "needs a unit"]),
        ("fallback:\n  walltime: 72:00", ["fallback.walltime", "72:00", "all three fields"]),
        ("fallback: {memory: 32000}", ["fallback.memory", "32000", "needs a unit"]),
        ("confidense_factor: 2", ["confidense_factor", "2", "did you mean confidence_factor"]),
        ("confidence_factor: 95", ["confidence_factor", "95", "less than or equal to 4"]),
        ("confidence_factor: 2,5", ["confidence_factor", "2,5", "number"]),
        ("tools: {bwa: {mem: 4GB}}", ["tools.bwa", "mem", "did you mean memory"]),
        ("tools: {'^bwa$': {}}", ["^bwa$", "regular expression"]),
        ("mode: on", ["mode", "'enforce' or 'shadow'"]),
        ("mode: shadow\nmode: enforce", ["line 3", "mode is set twice"]),
        ("fallback: {memory: 64GB}\nlimits: {max_memory: 32GB}", ["fallback.memory (64 GB)", "limits.max_memory"]),
        ("tools: [", ["not valid YAML"]),
    ],
)
def test_a_mistake_is_named_with_its_file_key_value_and_fix(load, text, named):
    with pytest.raises(InputError) as raised:
        load(text)
    assert [part for part in ("rf.yml", *named) if part not in str(raised.value)] == []


def test_data_dir_is_relative_to_the_file(load, tmp_path):
    assert load("").data_dir == tmp_path / "rf"


def test_the_more_exact_tool_entry_wins(load):
    config = load(
        f"tools:\n  {MAPPER}: {{cores: 2}}\n  read_mapper: {{cores: 3, memory: 3GB}}\n  '*': {{walltime: 1h}}"
    )
    assert config.for_tool(MAPPER).fixed == {"cores": 2, "memory": 3072, "walltime": 3600}
    assert config.for_tool("other").fixed == {"walltime": 3600}
