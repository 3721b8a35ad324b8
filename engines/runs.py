"""A folder of several checkpoints is a training run, and each of them is a model."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from engines.entry import CatalogEntry
from engines.errors import EngineError
from engines.files.checkpoint_names import AVERAGED, FAMILY_OF_NAME, step_of
from engines.files.manifest import read_manifest
from engines.files.sources import Folder
from engines.files.stamps import whole_stamp

_LAST = re.compile(r"final|last|latest|current|^(pytorch_|adapter_)?model\.")
_EPOCH = re.compile(r"epoch[_=-]?(\d+)", re.IGNORECASE)
_STEP_WORD = re.compile(r"step|iter|epoch|checkpoint|ckpt", re.IGNORECASE)


def expand_run(entry: CatalogEntry) -> list[CatalogEntry]:
    """An entry for each whole checkpoint, by step, or else just `entry`. The newest also answers to the folder's id."""
    root = Path(entry.source)
    if entry.checkpoint or not root.is_absolute() or not root.is_dir():
        return [entry]
    folder = Folder(root)
    try:
        manifest = read_manifest(folder)
    except (EngineError, OSError):  # the load will say what is wrong
        return [entry]
    names = folder.checkpoints()
    if manifest.checkpoint or manifest.loads_itself or len(names) < 2:
        return [entry]
    if step_of(names[0]) is None and any(name in FAMILY_OF_NAME or name.startswith("adapter_model.") for name in names):
        return [entry]

    # Arrays saved beside a run are more likely its data or its losses than one more checkpoint.
    names = [name for name in names if not name.endswith(".npz") or step_of(name) is not None]
    if not (saved_at := {name: stamp.modified for name in names if (stamp := whole_stamp(root / name))}):
        return [entry]
    steps = _main_series(saved_at)
    shared = posixpath.commonpath([posixpath.dirname(name) for name in saved_at])
    members: dict[str, CatalogEntry] = {}
    tags = set(map(str, steps.values()))
    for name in saved_at:
        step, inner = steps.get(name), name.removeprefix(shared).lstrip("/")
        tag = str(step) if step is not None else _tag(inner) if _tag(inner) not in tags else inner.replace("/", "-")
        tags.add(tag)
        others = dict.fromkeys((_tag(name), str(step_of(name)))) if step is None else ()
        members[name] = replace(
            entry,
            id=f"{entry.id}@{tag}",
            name=f"{entry.name}, {tag if step is None else f'step {step:,}'}",
            checkpoint=name,
            aliases=tuple(f"{entry.id}@{other}" for other in others if other not in (tag, "None")),
            run=entry.id,
            step=step,
        )
    newest = _newest(saved_at, list(steps))
    members[newest] = replace(members[newest], aliases=(entry.id, *entry.aliases, *members[newest].aliases))
    return list(members.values())


def _tag(name: str) -> str:
    return name.partition(".")[0].removesuffix("/model").replace("/", "-")


def _home(name: str) -> str:
    """The folder that a training wrote to, which is above any `checkpoint-500/`."""
    folder = posixpath.dirname(name)
    return posixpath.dirname(folder) if step_of(posixpath.basename(folder)) is not None else folder


def _main_series(saved_at: Mapping[str, int]) -> dict[str, int]:
    """The steps of the latest training. A folder may hold several, and a number may be a width, not a step."""
    steps = {name: step for name in saved_at if (step := step_of(name)) is not None}
    if not steps:
        return {}
    home = _home(max(steps, key=lambda name: (saved_at[name], steps[name])))
    steps = {name: step for name, step in steps.items() if _home(name) == home}
    series: dict[str, dict[str, int]] = {}
    for name, step in steps.items():
        series.setdefault(re.sub(r"\d[\d.]*k?", "", name), {})[name] = step
    longer = [members for members in series.values() if len(members) > 1]
    if len(set(steps.values())) == len(steps) and (longer or len(series) == 1 or any(map(_STEP_WORD.search, steps))):
        return steps
    return max(longer, key=lambda members: max((not AVERAGED.search(n), saved_at[n]) for n in members), default={})


def _newest(saved_at: Mapping[str, int], series: Sequence[str]) -> str:
    homes = ("", _home(series[-1])) if series else ()
    series = sorted(series, key=lambda name: int(next(iter(_EPOCH.findall(name)), 0)))  # steps may start anew in each
    last = [name for name in saved_at if name not in series and _LAST.search(name)]
    last = [name for name in last if not series or "final" in name or _home(name) in homes]
    return max(last or series[-1:] or saved_at, key=lambda name: (not AVERAGED.search(name), saved_at[name]))
