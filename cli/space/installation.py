"""This copy of Terrarium, whether a checkout or an installed package: its files and its requirements."""

import re
import tomllib
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from cli.options import UsageError

PACKAGES = ("api", "arena", "cli", "engines", "evaluation", "hosting", "server", "ui")
_ROOT = Path(__file__).parents[2]
_SUFFIXES = (".py", ".toml", ".css", ".html", ".js", ".svg", ".txt")  # code, and pyproject.toml's package data


def app_files() -> dict[str, Path]:
    paths = (path for package in PACKAGES for path in sorted((_ROOT / package).rglob("*")) if path.suffix in _SUFFIXES)
    files = {name: path for path in paths if "/." not in (name := path.relative_to(_ROOT).as_posix())}
    if _checkout():
        return files | {"LICENSE": _ROOT / "LICENSE"}
    return files | {file.name: Path(file.locate()) for file in _installed().files or () if file.name == "LICENSE"}


def requirements(extra: str | None = None) -> list[str]:
    """The app's own, or those that an extra adds. A Space gets exactly the newest torch that is allowed."""
    if project := _checkout():
        found = project["optional-dependencies"][extra] if extra else project["dependencies"]
    else:
        marker = f'extra == "{extra}"' if extra else ""
        lines = (line.partition(";") for line in _installed().requires or ())
        found = [requirement.strip() for requirement, _, condition in lines if condition.strip() == marker]
    return [re.sub(r"^torch\b.*<=([\d.]+).*", r"torch==\1", line) for line in found]


def package_name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


@cache
def _checkout() -> dict[str, Any] | None:
    """A checkout's own files come first: what was recorded when it was installed may be out of date."""
    try:
        project = tomllib.loads((_ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    except (OSError, ValueError, KeyError):
        return None
    return project if project.get("name") == "terrarium" else None


def _installed() -> metadata.Distribution:
    try:
        return metadata.distribution("terrarium")
    except metadata.PackageNotFoundError:
        raise UsageError("This copy has no pyproject.toml. Deploy from a checkout or the installed package.") from None
