from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """What `check` has to say. A note asks for nothing."""

    severity: Literal["note", "warning", "error"]
    problem: str
    fix: str = ""
