"""Chooses where and how a network runs, and places it there."""

import logging
from dataclasses import dataclass, field
from math import inf

import torch

from engines.backends.quantize import weight_bytes
from engines.errors import UnsupportedError
from engines.layers import Wiring
from engines.load_options import LoadOptions
from engines.machine import free_memory, is_out_of_memory
from engines.runner import Runner

log = logging.getLogger(__name__)
_SMALL_MODEL = 20_000_000  # parameters; below this float32 is fast enough, and rounding hurts most
_SMALL_MEASURED_MODEL = 5_000_000  # where the drift is measured, and a higher precision taken if need be
#: The kinds of device that decode through the fixed-shape step. Tests and benchmarks add the CPU.
FIXED_STEP_DEVICES = {"cuda"}


@dataclass(frozen=True)
class Placement:
    device: torch.device
    precision: str
    backend: str
    notes: list[str] = field(default_factory=list)  # for the model's card; `place` may add to them

    def free_bytes(self) -> int:
        if self.device.type != "cuda":
            return free_memory()
        return int(gpu_memory(self.device)) - torch.cuda.memory_allocated(self.device)

    def weight_bytes(self, network: Wiring) -> int:
        if self.backend != "native":
            return weight_bytes(network, self.precision)
        from engines.backends.native.rough_head import rough_bytes_for

        return weight_bytes(network, self.precision) + rough_bytes_for(network, self.precision)

    def place(self, network: Wiring, context_length: int) -> Runner:
        """Convert the network's weights, which it then no longer holds."""
        if self.backend == "native":
            from engines.backends.native.runner import NativeRunner

            return NativeRunner(network, self.precision, context_length)
        if self.device.type in FIXED_STEP_DEVICES:
            return self._place_with_graphs(network, context_length)
        from engines.backends.eager.runner import TorchRunner

        return TorchRunner(network, self.precision, self.device)

    def _place_with_graphs(self, network: Wiring, context_length: int) -> Runner:
        from engines.backends.eager.graph_runner import GraphRunner

        runner = GraphRunner(network, self.precision, self.device)
        try:
            runner.capture(context_length, self.free_bytes())
        except Exception as error:  # the eager step needs nothing that a capture does
            self.notes.append(f"CUDA graphs cannot be used ({_cause(error)}), so this model decodes more slowly.")
            log.warning(self.notes[-1], exc_info=error)
        return runner


def choose_placement(options: LoadOptions, parameters: int, *, measured: bool = False) -> Placement:
    """Settle each `auto`."""
    device = choose_device(options.device)
    backend, notes = "torch", []
    if options.backend == "native" and device.type != "cpu":
        raise UnsupportedError(f"The native backend runs on the CPU, not on {device}. Use the torch backend there.")
    if options.backend != "torch" and device.type == "cpu":
        try:
            from engines.backends.native.team import team

            team()  # compiles the replay loop, which shows that Numba works
            backend = "native"
        except Exception as error:  # a missing wheel, a clash with NumPy's version, no executable memory
            reason = f"Numba cannot run here ({_cause(error)})"
            if options.backend == "native":
                raise UnsupportedError(f"{reason}. Reinstall numba, or use the torch backend.") from error
            notes.append(f"{reason}, so this model runs on the slower torch backend.")
            log.warning(notes[0])
    precision = options.precision
    if precision == "auto":
        is_large = parameters >= (_SMALL_MEASURED_MODEL if measured else _SMALL_MODEL)
        precision = "int8" if backend == "native" and is_large else float_precision(precision, device)
    return Placement(device, precision, backend, notes)


def float_precision(asked: str, device: torch.device) -> str:
    """A GPU before Ampere only emulates bfloat16. It gets float32, as models trained in bfloat16 overflow float16."""
    if (asked, device.type) == ("auto", "cuda"):
        with torch.cuda.device(device):
            return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    return "bfloat16" if asked == "bfloat16" else "float32"


def choose_device(name: str, notes: list[str] | None = None) -> torch.device:
    """If `auto` has to pass over a GPU, `notes` and the log are told why."""
    if name == "auto" and not torch.cuda.is_available():
        return torch.device("cpu")
    try:
        device = torch.device("cuda" if name == "auto" else name)
        torch.ones(1, device=device).add(1).cpu()  # only running a kernel shows that torch was built for a GPU
    except Exception as error:
        if is_out_of_memory(error):  # which unloading a model may mend
            return device
        if name != "auto":
            raise UnsupportedError(f"The device {name!r} cannot be used ({_cause(error)}). Use cpu or auto.") from error
        if notes is not None:
            notes.append(f"This build of torch cannot use the GPU ({_cause(error)}), so this model runs on the CPU.")
            log.warning(notes[-1])
        return torch.device("cpu")
    return device


def gpu_memory(device: torch.device) -> float:
    """What other programs leave of a GPU. The driver counts all that torch holds as used, even what it has freed."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) if device.type == "cuda" else inf


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
