"""Where and how a model is to run."""

from dataclasses import dataclass

from engines.errors import UnsupportedError

PRECISIONS = ("auto", "float32", "bfloat16", "int8")
BACKENDS = ("auto", "native", "torch")


@dataclass(frozen=True)
class LoadOptions:
    device: str = "auto"  # or a torch device, such as cpu, cuda or cuda:1
    precision: str = "auto"
    backend: str = "auto"
    cache_memory: int | None = None  # bytes of sequences' state, running and kept, per model; None: automatic
    compile: bool = True  # whether a torch model without a family is compiled
    stuck_seconds: float = 60  # after which a pool gives up on a step, and after twice which on a load's own code

    def __post_init__(self) -> None:
        if (self.device, self.backend) == ("auto", "native"):
            object.__setattr__(self, "device", "cpu")
        for name, choices in (("precision", PRECISIONS), ("backend", BACKENDS)):
            if getattr(self, name) not in choices:
                raise UnsupportedError(f"There is no {name} {getattr(self, name)!r}. Choose from {', '.join(choices)}.")
