"""What a check reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Status = Literal["pass", "warn", "fail", "skip"]


@dataclass(frozen=True)
class Finding:
    check: str  # a fixed name, for programs
    title: str
    status: Status
    meaning: str  # what was seen, and what it means
    advice: str = ""  # what to try
    figures: Mapping[str, float] = field(default_factory=dict)
    sample: str = ""  # text that the model wrote, after its prompt


@dataclass(frozen=True)
class Verdict:
    """A finding before it is given its check's name."""

    status: Status
    meaning: str
    advice: str = ""
    figures: Mapping[str, float] = field(default_factory=dict)
    sample: str = ""
