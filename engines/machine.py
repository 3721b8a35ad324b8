"""The cores and memory that this process may really use. A container sees its host's."""

import ctypes
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
_MOST_THREADS = 16  # decoding is bound by memory bandwidth, which fewer cores than this already fill
_M_ARENA_MAX = -8  # from malloc.h


def compute_threads(cgroup_root: Path = CGROUP_ROOT) -> int:
    """`TERRARIUM_THREADS`, else the least of the physical cores, the affinity mask and the CPU quota."""
    if chosen := _positive(os.environ.get("TERRARIUM_THREADS", "")):
        return max(1, int(chosen))
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [_MOST_THREADS, visible, psutil.cpu_count(logical=False), _positive(os.environ.get("CPU_CORES", ""))]
    quotas = [_words(folder / "cpu.max") for folder in _own_cgroups(cgroup_root)]
    quotas.append(_words(cgroup_root / "cpu/cpu.cfs_quota_us") + _words(cgroup_root / "cpu/cpu.cfs_period_us"))
    for words in quotas:
        if len(words) == 2 and (quota := _positive(words[0])) and (period := _positive(words[1])):
            limits.append(quota / period)
    # Round down: spinning threads that outrun a quota get the whole process throttled.
    return max(1, int(min(limit for limit in limits if limit)))


def total_memory(cgroup_root: Path = CGROUP_ROOT) -> int:
    """Bytes of memory: the machine's, or the container's limit if that is lower."""
    files = [folder / "memory.max" for folder in _own_cgroups(cgroup_root)]
    files.append(cgroup_root / "memory/memory.limit_in_bytes")
    limits = [limit for file in files for word in _words(file) if (limit := _positive(word))]
    return int(min([psutil.virtual_memory().total, *limits]))


def free_memory() -> int:
    """Bytes that this process could still take without swapping or being killed."""
    return max(0, min(psutil.virtual_memory().available, total_memory() - psutil.Process().memory_info().rss))


def use_one_heap() -> None:
    """Call it before threads start. glibc would spread loads over a heap for each, and keep the free end of all."""
    os.environ.setdefault("MKL_DISABLE_FAST_MM", "1")  # or torch's matrix library keeps its largest buffers for good
    if "MALLOC_ARENA_MAX" not in os.environ:
        _call_glibc("mallopt", _M_ARENA_MAX, 1)


def return_memory() -> None:
    """Give the system what has been freed. After a load or an unload, glibc would keep tens of megabytes."""
    _call_glibc("malloc_trim", 0)


def is_out_of_memory(error: BaseException) -> bool:
    """Torch raises a RuntimeError, and mmap an OSError. Windows translates its error 1455, so the number counts."""
    words = r"(out of|allocate|not enough) memory|error (code: <)?1455\b"
    with suppress(BaseException):  # `str` of a user's exception may itself raise
        return isinstance(error, MemoryError) or bool(re.search(words, str(error).lower()))
    return False


def switch_threads_often() -> None:
    """Bounds the decode thread's wait for the GIL. Windows rounds under 1 ms to zero, and its waiters would spin."""
    sys.setswitchinterval(0.001 if sys.platform == "win32" else 0.0005)


def format_bytes(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.{0 if count >= 1e7 else 1}f} MB"


def _call_glibc(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)


def _own_cgroups(root: Path) -> Iterator[Path]:
    """The version 2 groups that hold this process; a limit on any of them applies."""
    yield root
    for line in _words(Path("/proc/self/cgroup")):
        if match := re.fullmatch(r"0::/(.+)", line):
            group = Path(match[1])
            yield from (root / folder for folder in (group, *group.parents))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _positive(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if 0 < number < math.inf else None
