"""What a visitor may see of a reply before the vote."""

import re
from collections.abc import Iterator

from engines import Catalog, CatalogEntry
from hosting.conversation import Ending, Reply, Turn

HIDDEN_NAME = "[name hidden]"
_FAMILY = re.compile(r"[^\W\d_]+-?\d+"), re.compile(r"[^\W\d_]+")


class Disguise:
    """Hides every name in the catalog, not only a battle's two, so that what is hidden tells nothing either."""

    def __init__(self, catalog: Catalog) -> None:
        # A run's checkpoints are hidden by the run's names, which the one that answers to the run's id has.
        entries = (entry for entry in catalog if not entry.run or entry.run in entry.aliases)
        names = sorted({name for entry in entries for name in _names(entry)}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_spellings, names)) or "(?!)", re.IGNORECASE)
        #: Text this close to the end of a growing reply may be the start of a name.
        self.unsafe_characters = max((len(name) + len(_words(name)) for name in names), default=0)

    def has_name(self, text: str) -> bool:
        return bool(self._pattern.search(text))

    def cut(self, text: str, length: int) -> str:
        """About the first `length` characters: never part of a name, nor the "Sam" of "Same"."""
        split = (found.end() for found in self._pattern.finditer(text) if found.start() < length < found.end())
        kept = text[: next(split, length)]
        made = (found.start() for found in self._pattern.finditer(kept) if not self._pattern.match(text, found.start()))
        return kept[: next(made, len(kept))]

    def turn(self, side: str, message: str, text: str, ending: Ending | None) -> Turn:
        """A new record, so that a field added to `Reply` stays hidden unless it is passed here.

        Both sides are shown as exact text: Markdown or folded reasoning would tell which kind of model wrote it.
        """
        return Turn(
            message=message,
            reply=Reply(
                model=side,
                model_name=f"Model {side}",
                text=self._pattern.sub(HIDDEN_NAME, text),
                kind="base",
                ending="token_limit" if ending == "context_full" else ending,
            ),
        )


def _names(entry: CatalogEntry) -> Iterator[str]:
    names = [entry.name, entry.id, *entry.aliases]
    if entry.run:
        names.append(entry.name.rpartition(", ")[0])
    if entry.remote:  # the "Qwen3-32B", "Qwen3" and "Qwen" of "Qwen/Qwen3-32B", whatever the host calls it
        own = entry.remote.model.rpartition("/")[2]
        names += [own, *(found[0] for start in _FAMILY if (found := start.match(own)))]
    # The "SmolLM2" and "SmolLM" of "SmolLM2 135M Instruct", but not the "Small" of "Small story model".
    if coined := re.match(r"[^\W\d_]+?[A-Z][^\W\d_]*(-?\d+)?", entry.name):
        names += [coined[0], coined[0].removesuffix(coined[1] or "")]
    return (name for name in names if len("".join(_words(name))) >= 3)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", name)


def _spellings(name: str) -> str:
    """GPT-2 is also "gpt2" and "GPT 2". A short name counts only as a whole word."""
    pattern = r"[\W_]?".join(_words(name))
    return pattern if len(name) > 5 else rf"(?<![^\W_]){pattern}(?![^\W_])"
