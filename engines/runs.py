"""A folder of several checkpoints is a training run, and each of them is a model."""

import posixpath
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from engines.entry import CatalogEntry
from engines.errors import EngineError
from engines.files.checkpoint_names import AVERAGED, FAMILY_OF_NAME, checkpoints_among, is_whole, step_of
from engines.files.manifest import NAME, read_manifest
from engines.files.sources import Folder
from engines.files.stamps import stamp

_LAST = re.compile(r"final|last|latest|current|^(pytorch_|adapter_)?model\.")
_EPOCH = re.compile(r"epoch[_=-]?(\d+)", re.IGNORECASE)
_STEP_WORD = re.compile(r"step|iter|epoch|checkpoint|ckpt", re.IGNORECASE)
_MOST_WATCHED = 32
_LONGEST_TRUST = 30  # seconds, for the rare change that nothing watched shows


class Listing:
    """The entries of one source. Whether they still hold takes a few file operations, however long the run is."""

    def __init__(self, source: CatalogEntry) -> None:
        self.source, self.entries, self._made = source, [source], time.time()
        self._stamps: dict[Path, object] = {}
        self._unfinished: list[Path] = []
        self._sure = True
        if source.checkpoint or not (root := Path(source.source)).is_absolute():
            return
        folder, names, saved_at = Folder(root), [], dict[str, int]()
        with suppress(EngineError, OSError):  # the load will say what is wrong
            names = folder.checkpoints()
            if _is_run(folder, names):
                # Arrays saved beside a run are more likely its data or its losses than one more checkpoint.
                names = [name for name in names if not name.endswith(".npz") or step_of(name) is not None]
                saved_at = {name: at.modified for name in names if is_whole(root / name) and (at := stamp(root / name))}
                self._unfinished = [root / name for name in names if name not in saved_at][-_MOST_WATCHED:]
        if saved_at:
            self.entries = _members(source, saved_at)

        # Training is done with its earlier steps. A new file shows in its folder's time, a rewritten one in its own.
        newest = next((each.checkpoint for each in self.entries if source.id in each.aliases), None)
        done = {(_home(name), step_of(name)) for name in saved_at if step_of(name) not in (None, step_of(newest or ""))}
        others = set(checkpoints_among(folder.names)) - set(names)  # an empty `.bin` may yet become one
        places = (*folder.folders, *saved_at, *others)
        live = filter(None, (stamp(root / name) for name in places if (_home(name), step_of(name)) not in done))
        recent = sorted(live, key=lambda each: -each.modified)[:_MOST_WATCHED]
        self._stamps = {root: stamp(root), root / NAME: stamp(root / NAME)} | {each.path: each for each in recent}
        self._sure = not any(_may_hide_a_change(each.modified, self._made) for each in recent)

    def holds(self) -> bool:
        if self._stamps and not (self._sure and 0 <= time.time() - self._made < _LONGEST_TRUST):
            return False
        unchanged = all(stamp(path) == old for path, old in self._stamps.items())
        return unchanged and not any(map(is_whole, self._unfinished))


def _may_hide_a_change(modified: int, listed: float) -> bool:
    """If it changed during the listing, or so shortly before that another change could get the same time."""
    tick = 0.02 if modified % 10**9 else 2
    return listed - tick < modified / 1e9 < time.time() + tick


def _is_run(folder: Folder, names: Sequence[str]) -> bool:
    manifest = read_manifest(folder)
    if manifest.checkpoint or manifest.loads_itself or len(names) < 2:
        return False
    is_usual = any(name in FAMILY_OF_NAME or name.startswith("adapter_model.") for name in names)
    return step_of(names[0]) is not None or not is_usual


def _members(entry: CatalogEntry, saved_at: Mapping[str, int]) -> list[CatalogEntry]:
    """An entry for each whole checkpoint, by step. The newest also answers to the folder's id."""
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
