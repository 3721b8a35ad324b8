"""What every benchmark prints: the machine, and a Markdown table."""

import platform
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from engines.machine import compute_threads


def machine() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return (
        f"{name[1] if name else platform.processor()}, {compute_threads()} threads, Python {platform.python_version()}"
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for cells in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(cells), "|", flush=True)
