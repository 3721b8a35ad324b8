"""On the path of a Space under test: replaces the parts of the `spaces` package that need the real platform.

Its scheduling, its fork and its queues stay real.
"""

import os
import sys
import time
from types import SimpleNamespace


def _claim_a_card():
    import torch

    torch.cuda.is_available = lambda: True


def _lend_a_card(uuid):
    """Runs in the forked worker. The CPU plays the card, slowly enough for a test to act in mid-reply."""
    import torch

    from engines import backends
    from engines.decoding.scheduler import Scheduler
    from engines.loading import assembly

    def choose_device(name, notes=None):
        print(f"worker {os.getpid()} chose {name}", flush=True)
        return torch.device("cpu")

    step = Scheduler.step
    Scheduler.step = lambda scheduler, **how: (time.sleep(0.05), step(scheduler, **how))[1]
    assembly.choose_device = backends.choose_device = choose_device
    backends.FIXED_STEP_DEVICES.add("cpu")


def _nothing(*arguments, **keywords):
    return 0


def _reload_server(stop_event, **callbacks):
    return SimpleNamespace(run=lambda port: stop_event.wait())


# The real one listens on every address, on a fixed port.
sys.modules["spaces.reloading.server"] = SimpleNamespace(ReloadServer=_reload_server)
# The real one needs a CUDA build of torch, and in the worker a card.
sys.modules["spaces.zero.torch"] = SimpleNamespace(
    patch=_claim_a_card,
    init=_lend_a_card,
    **dict.fromkeys(("enter_mode", "unpatch", "pack", "size", "move", "is_in_bad_fork"), _nothing),
)
