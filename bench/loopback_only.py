"""Runs a command where no network but loopback exists, as Ray needs: it asks cloud metadata services where it is."""

import os
import socket
import subprocess
from collections.abc import Sequence
from functools import cache

_SHELL = 'ip link set lo up && "$@"; exit $?'  # it stays as process 1, which collects orphans and ends them with itself


def confined(command: Sequence[str]) -> list[str]:
    as_root = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    spaces = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return ["unshare", *as_root, *spaces, "bash", "-c", _SHELL, "confined", *command]


@cache
def obstacle() -> str | None:
    """Why nothing can be confined on this machine, if that is so."""
    if os.name != "posix":
        return "this system has no network namespaces"
    try:
        trial = subprocess.run(confined(["true"]), capture_output=True, text=True, check=False)
    except OSError as error:
        return str(error)
    return trial.stderr.strip() or "unshare failed" if trial.returncode else None


def is_confined() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]
