"""What a check reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from engines.protocol import Origin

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
    origins: tuple[Origin, ...] = ()  # what was loaded

    @property
    def doubts_the_load(self) -> bool:
        """Then no other finding shows that the model is sound."""
        return self.status == "warn" and self.check in ("loaded", "start_token")


@dataclass(frozen=True)
class Verdict:
    """A finding before it is given its check's name."""

    status: Status
    meaning: str
    advice: str = ""
    figures: Mapping[str, float] = field(default_factory=dict)
    sample: str = ""
