"""A folder of several checkpoints is a training run, and each of them is a model."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from engines.errors import EngineError
from engines.files.checkpoint_names import checkpoints_among, is_whole, step_of
from engines.files.manifest import read_manifest
from engines.files.sources import Folder

if TYPE_CHECKING:
    from engines.catalog import CatalogEntry

_LAST = re.compile(r"final|last|latest|current|^(pytorch_|adapter_)?model$")


def expand_run(entry: "CatalogEntry") -> list["CatalogEntry"]:
    """An entry for each whole checkpoint, by step, or else just `entry`. The newest also answers to the folder's id."""
    root = Path(entry.source)
    if entry.checkpoint or not root.is_absolute() or not root.is_dir():
        return [entry]
    folder = Folder(root)
    try:
        manifest = read_manifest(folder)
    except (EngineError, OSError):  # the load will say what is wrong
        return [entry]
    names = checkpoints_among(folder.names)
    if manifest.checkpoint or manifest.loads_itself or len(names) < 2 or step_of(names[0]) is None:
        return [entry]

    # Arrays saved beside a run are more likely its data or its losses than one more checkpoint.
    names = [name for name in names if not name.endswith(".npz") or step_of(name) is not None]
    members: dict[str, CatalogEntry] = {}
    for name in filter(lambda name: is_whole(root / name), names):
        step = step_of(name)
        tag = name.partition(".")[0].removesuffix("/model").replace("/", "-") if step is None else str(step)
        member = replace(
            entry,
            id=f"{entry.id}@{tag}",
            name=f"{entry.name}, {tag if step is None else f'step {step:,}'}",
            checkpoint=name,
            aliases=(),
            run=entry.id,
            step=step,
        )
        members.setdefault(tag, member)
    if not (numbered := [tag for tag, member in members.items() if member.step is not None]):
        return [entry]
    newest = next((tag for tag in members if _LAST.search(tag)), numbered[-1])
    members[newest] = replace(members[newest], aliases=(entry.id, *entry.aliases))
    return list(members.values())
