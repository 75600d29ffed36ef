"""What goes over the wire."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator
from pydantic.dataclasses import dataclass

from galaxy_rf_destinations.core import jobs
from galaxy_rf_destinations.core.resources import RESOURCES, Resource
from galaxy_rf_destinations.models.features import MAX_DEPTH
from galaxy_rf_destinations.policy.decision import RANGE_FACTOR, Decision
from galaxy_rf_destinations.policy.stages import Source

MAX_BATCH = 1000
Text = Annotated[str, Field(max_length=1000)]


def _whole(value: object) -> object:
    """JSON has one kind of number, so 5.0 is whole. A boolean or a text is not a number."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Whole = Annotated[int, Field(strict=True, ge=0, le=2**53), BeforeValidator(_whole)]


# A body can hold a million of these, and a BaseModel is several times as large.
@dataclass(slots=True)
class Input:
    name: Text = "input"
    extension: Text | None = None
    size: Whole | None = Field(default=None, description="Bytes. If unknown, the job gets the fallback.")


class Job(BaseModel):
    """What is known before dispatch. Other fields of a job record are ignored."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"tool_id": "bwa_mem", "inputs": [{"name": "reads", "size": 899699026}]}]}
    )

    id: Whole | Text | None = Field(None, description="Returned as it came.")
    tool_id: Annotated[Text, Field(min_length=1)]
    tool_version: Text | None = None
    user: Whole | Text | None = Field(None, description="The user's id in the Galaxy whose history was imported.")
    dynamic_tool_id: Whole | None = Field(None, description="Set for a user-defined tool, which gets the fallback.")
    parameters: dict[str, Any] | None = Field(None, description=f"As Galaxy stores them, at most {MAX_DEPTH} levels.")
    inputs: Annotated[list[Input], Field(max_length=100_000, fail_fast=True)] | None = None

    @field_validator("parameters")
    @classmethod
    def _not_too_deep(cls, parameters: dict[str, Any] | None) -> dict[str, Any] | None:
        level: list[Any] = [parameters or {}]
        for _ in range(MAX_DEPTH):
            children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
            if not (level := [child for child in children if isinstance(child, dict | list)]):
                return parameters
        raise ValueError(f"they nest deeper than {MAX_DEPTH} levels")

    def as_job(self) -> jobs.Job:
        return jobs.Job(
            id=self.id or 0,
            tool_id=self.tool_id.strip(),
            tool_version=self.tool_version or None,
            user=None if self.user is None else str(self.user),
            parameters=self.parameters or {},
            inputs=jobs.distinct_inputs(
                jobs.Input(item.name or "input", item.extension or None, item.size) for item in self.inputs or ()
            ),
            user_defined=self.dynamic_tool_id is not None,
        )


# Without fail_fast a list keeps an error for each bad item, at a thousand times the item's size.
Batch = Annotated[list[Job], Field(max_length=MAX_BATCH, fail_fast=True)]


class Range(BaseModel):
    """In seconds, MB or cores. 95% of such jobs use between low and high."""

    likely: float
    low: float
    high: float


class Estimate(BaseModel):
    id: int | str | None
    walltime_seconds: int
    memory_mb: int
    cores: int
    environment: str | None = Field(description="Chosen by `routing`, if that is configured.")
    source: dict[Resource, Source]
    ranges: dict[Resource, Range] = Field(description="For the resources that have a model.")
    reasons: dict[Resource, list[str]] = Field(description="Each step of the policy.")
    model_version: str | None

    @classmethod
    def of(cls, job: Job, decision: Decision) -> "Estimate":
        ranges = {
            resource: {
                name: round(decision.likely(resource, factor) or 0, 2)
                for name, factor in (("likely", 0), ("low", -RANGE_FACTOR), ("high", RANGE_FACTOR))
            }
            for resource in decision.prediction.estimates
        }
        return cls.model_validate(
            {
                "id": job.id,
                **decision.resources._asdict(),
                "environment": decision.attempt.environment or None,
                "source": decision.source,
                "ranges": ranges,
                "reasons": {name: [step.why for step in decision.choices[name].steps] for name in RESOURCES},
                "model_version": decision.prediction.model_version or None,
            }
        )


class Health(BaseModel):
    status: str = Field(description="`ok`, or `fallback` while there are no usable models.")
    model_version: str | None


class Problem(BaseModel):
    detail: str
