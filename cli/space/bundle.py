"""Every file of a Space: the app, the packed models, and the three that tell the hub how to run them."""

import re
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

import yaml

from cli.options import UsageError
from cli.space.installation import app_files, package_name, requirements
from cli.space.models import PackedModels

Bundle = Mapping[str, Path | bytes]  # by name in the Space

_EXTRAS = {"keras": "keras", "tensorflow": "keras", "transformers": "transformers"}  # by the module imported
_APP = '''"""Written by `terrarium deploy`. A variable in the Space's settings beats the choice made here."""

import os
import sys

from cli import main

CHOSEN = {{{chosen}}}

if __name__ == "__main__":
    os.chdir(os.path.dirname(os.path.abspath(__file__)))
    os.environ.update({{name: value for name, value in CHOSEN.items() if not os.environ.get(name, "").strip()}})
    sys.exit(main())
'''
_CARD = """
# Terrarium

Chat with, compare and inspect small language models. The same address serves the OpenAI API, under `/v1`.

`terrarium deploy` wrote these files, and its next run replaces them. The licence is the app's: each model has its own.
"""
_SECRET = re.compile(
    rb"\b(hf_[A-Za-z0-9]{34}|gh[pousr]_[A-Za-z0-9]{36}|AKIA[A-Z0-9]{16})\b|\bsk-[\w-]{32,}|BEGIN [A-Z ]*PRIVATE KEY"
    rb"""|(?i:api[_-]?key|secret|password)\w*["']?\s*[:=]\s*["']?(?=[A-Za-z]*\d)[A-Za-z0-9]{20,}"""
)
_LARGEST_SEARCHED = 1_000_000  # bytes; beyond that lie weights and tokenizers


def front_matter(preload: Sequence[str]) -> dict[str, object]:
    """A Space installs Gradio at `sdk_version`, and fails to build if the requirements name another."""
    [gradio] = [line for line in requirements() if package_name(line) == "gradio"]
    return {
        "title": "Terrarium",
        "emoji": "🌿",
        "colorFrom": "green",
        "colorTo": "gray",
        "sdk": "gradio",
        "sdk_version": gradio.partition("==")[2],
        "python_version": "3.12.12",  # ZeroGPU has only this and 3.10
        "app_file": "app.py",
        "license": "apache-2.0",
        "short_description": "Chat with, compare and inspect small language models",
        **({"preload_from_hub": list(preload)} if preload else {}),
    }


def bundle(models: PackedModels, variables: Mapping[str, str], more_requirements: Sequence[str]) -> Bundle:
    """Raises `UsageError` if a file cannot be read or seems to hold a secret."""
    chosen = "".join(f"\n    {name!r}: {value!r}," for name, value in {**models.variables, **variables}.items())
    lines = dict.fromkeys([*requirements(), *_requirements_of(models.modules), *more_requirements])
    header = yaml.safe_dump(front_matter(models.preload), allow_unicode=True, sort_keys=False, width=10_000)
    files: Bundle = {
        **app_files(),
        "README.md": f"---\n{header}---\n{_CARD}".encode(),
        "requirements.txt": "".join(f"{line}\n" for line in lines).encode(),
        "app.py": _APP.format(chosen=chosen and f"{chosen}\n").encode(),
        **models.files,
    }
    for name, file in files.items():
        _refuse_secret(name, file)
    return files


def size_of(file: Path | bytes) -> int:
    return file.stat().st_size if isinstance(file, Path) else len(file)


def _requirements_of(modules: set[str]) -> list[str]:
    """A module that is not installed here is one that the model loads without."""
    providers = metadata.packages_distributions() if modules else {}
    ours = {"terrarium", *map(package_name, requirements())}
    lines = []
    for module in sorted(modules):
        if module in _EXTRAS:
            lines += requirements(_EXTRAS[module])
        else:
            lines += [name for name in providers.get(module, [])[:1] if package_name(name) not in ours]
    return lines


def _refuse_secret(name: str, file: Path | bytes) -> None:
    where = file if isinstance(file, Path) else name
    try:
        if size_of(file) > _LARGEST_SEARCHED:
            return
        content = file.read_bytes() if isinstance(file, Path) else file
    except OSError as error:
        raise UsageError(f"{where} cannot be read: {error.strerror}.") from error
    if found := _SECRET.search(content):
        line = content.count(b"\n", 0, found.start()) + 1
        raise UsageError(
            f"{where}, line {line}, seems to hold a key or a password, so nothing was uploaded. "
            "Take it out of the file, and add it to the Space's secrets if it is needed there."
        )
