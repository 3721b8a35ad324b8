"""An earlier release as a contender, taken from this repository's history."""

import importlib
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any


def check_out(revision: str, folder: Path) -> Path:
    archive = folder / "release.zip"
    command = ["git", "archive", "--output", str(archive), revision, "engines"]
    if subprocess.run(command, cwd=Path(__file__).parents[1], check=False).returncode:
        raise SystemExit(f"git cannot read the revision {revision}. Use a clone with its whole history.")
    with zipfile.ZipFile(archive) as files:
        files.extractall(folder / "release")
    return folder / "release"


def released(folder: Path, model: str) -> Any:
    """`Terrarium` over the release's `engines`. Call it in a process of its own, whose modules it replaces."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "engines" or name == "bench.contenders"]:
        del sys.modules[name]
    sys.path.insert(0, str(folder))
    return importlib.import_module("bench.contenders").Terrarium(model)
