"""`terrarium deploy`: the app and the host's models, as a Hugging Face Space."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from huggingface_hub import SpaceHardware
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from cli import server_options
from cli.options import Option, UsageError, matching, one_of, read_options, switch
from cli.space.bundle import Bundle, bundle, size_of
from cli.space.models import PackedModels
from cli.space.upload import ZERO_GPU, Space
from engines import format_bytes

_HARDWARE = {"zerogpu": ZERO_GPU} | {kind.value: kind for kind in SpaceHardware}
_GUARDS = ("TERRARIUM_API_KEY", "TERRARIUM_AUTH")


def _space_name(text: str) -> str:
    try:
        validate_repo_id(text)
    except HFValidationError:
        text = ""
    if "/" not in text:
        raise ValueError("OWNER/NAME, each of letters, digits, '-', '_' and '.', such as ada/my-models")
    return text


def _pattern(text: str) -> str:
    parts = PurePath(text).parts
    if not parts or PurePath(text).anchor or ".." in parts or any("**" in part != "**" for part in parts):
        raise ValueError("a path within the model's folder, such as vocab.txt or 'assets/*'")
    return text


def _own(flag: str, metavar: str | None, parse: Any, text: str, *, repeatable: bool = False) -> Option:
    return Option(flag, metavar, parse, text, repeatable=repeatable, has_variable=False)


OPTIONS = (
    _own("space", "OWNER/NAME", _space_name, "the Space to create or update"),
    *(option for option in server_options.OPTIONS if option.name in ("model", "catalog", "trust_code")),
    _own("--include", "PATTERN", _pattern, "more files from the local models' folders; repeatable", repeatable=True),
    _own(
        "--requirement",
        "PACKAGE",
        matching(r"\w[^\r\n]*", "a package, such as einops or 'timm>=1'"),
        "one more line for requirements.txt; repeatable",
        repeatable=True,
    ),
    _own(
        "--hardware",
        "KIND",
        one_of(list(_HARDWARE)),
        "zerogpu, cpu-basic, or a kind paid by the hour, such as t4-small (default: cpu-basic if the account's plan "
        "allows, else zerogpu; an existing Space keeps its own)",
    ),
    _own("--device", "DEVICE", one_of(("auto", "cpu", "cuda")), "cuda makes a ZeroGPU Space use the GPU"),
    _own("--private", None, switch, "only you or your organisation can open the Space"),
    _own("--force", None, switch, "deploy even if the Space holds another app"),
    _own("--dry-run", None, switch, "check the models and list the files, but change nothing; needs no token"),
)


def main(arguments: Sequence[str]) -> None:
    description = "Create or update a Hugging Face Space that runs Terrarium with the chosen models."
    given = read_options(OPTIONS, arguments, os.environ, description=description, command="deploy")
    logging.basicConfig(format="%(message)s")
    if given.get("device") == "cuda" and given.get("hardware", "").startswith("cpu"):
        raise UsageError(f"--device cuda needs a GPU, and {given['hardware']} has none. Try --hardware zerogpu.")
    space = None if given.get("dry_run") else Space(given["space"])
    if space and space.holds_another_app and not given.get("force"):
        raise UsageError(f"{given['space']} holds another app. Choose another name, or replace it with --force.")

    chosen = given.get("model", ()), given.get("catalog"), given.get("trust_code", False)
    models = PackedModels(*chosen, include=given.get("include", ()))
    variables = {"TERRARIUM_DEVICE": given["device"]} if "device" in given else {}
    files = bundle(models, variables, given.get("requirement", ()))
    models.try_loading()

    for name, file in (models.files if space else files).items():
        print(f"{size_of(file):>14,}  {name}")
    total = f"{len(files)} files ({format_bytes(sum(map(size_of, files.values())))})"
    print(f"{'Uploading' if space else 'Would upload'} {total} to {given['space']}.", flush=True)
    print(f"The default model is {models.default.name}.")
    if space:
        _publish(space, files, given)
    elif models.files and not given.get("private"):
        print("Anyone can download the files of a public Space, weights included. --private prevents that.")
    for note in models.notes:
        print(note)
    for name in filter(os.environ.get, _GUARDS):
        print(f"{name} is not sent. To guard the Space with it, add it to the Space's secrets.")


def _publish(space: Space, files: Bundle, given: Mapping[str, Any]) -> None:
    hardware, private = _HARDWARE.get(given.get("hardware", "")), given.get("private", False)
    if not space.exists:
        hardware = space.create(hardware or (ZERO_GPU if given.get("device") == "cuda" else None), private)
        kind = "ZeroGPU" if hardware == ZERO_GPU else hardware.value
        print(f"Created a {'private' if private else 'public'} Space on {kind}.", flush=True)
    else:
        if private and not space.is_private:  # before the weights go up
            space.make_private()
        if hardware:
            space.move_to(hardware)
    for name in space.upload(files):
        print(f"Removed {name}")
    print(f"The Space is at {space.url}, and takes some minutes to build. Its disk, with any votes, is not kept.")
