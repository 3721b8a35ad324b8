"""A tree of messages, as other apps store a chat, turned into one branch of turns that carries the other versions."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import model_serializer

from evaluation.user_files import UserFileError
from hosting.conversation import Reply, Turn

THINK = "<think>", "</think>"
DEEPEST = 50  # versions within versions. Whatever reads or writes them recurses.
_MESSAGE_CHARACTERS = 30  # what each message counts for beyond its text, so that empty ones are not free


class BranchedTurn(Turn):
    """A version is another form of this turn and whatever followed it. Its first turn has no versions of its own."""

    earlier: list[list["BranchedTurn"]] = []  # noqa: RUF012
    later: list[list["BranchedTurn"]] = []  # noqa: RUF012

    @model_serializer
    def stored(self) -> dict[str, Any]:
        """Without empty lists. A serializer that wraps pydantic's would copy the turns again at each level."""
        record: dict[str, Any] = {"message": self.message, "reply": self.reply.model_dump()}
        for key, versions in (("earlier", self.earlier), ("later", self.later)):
            if versions:
                record[key] = [[turn.stored() for turn in version] for version in versions]
        return record


@dataclass
class Node:
    parent: str | None
    children: Sequence[str] = ()  # gives only their order, since some exports leave it out
    role: Literal["user", "assistant", "system"] = "system"  # which is no part of a turn
    text: str = ""
    model: str | None = None
    time: int | None = None
    left_out: int = 0


@dataclass
class Tree:
    nodes: dict[str, Node]
    current: str | None
    title: str | None
    updated: int | None
    system: str = ""


@dataclass
class Branches:
    turns: list[BranchedTurn]
    system: list[str]
    joined_messages: int


@dataclass(eq=False)
class _Version:
    """One form of one turn."""

    turn: BranchedTurn
    time: int | None
    followers: list["_Version"] = field(default_factory=list)


def imported_reply(text: str = "", model: str | None = None) -> Reply:
    markers = THINK if f"\n{THINK[0]}" in f"\n{text.lstrip()}" else None  # within a line, the tag is only mentioned
    return Reply(
        model="", model_name=(model or "Imported")[:100], text=text, reasoning_markers=markers, ending="finished"
    )


def reasoning(text: str) -> str:
    return f"{THINK[0]}{text.strip()}{THINK[1]}" if text.strip() else ""


def paragraphs(texts: Sequence[str]) -> str:
    """Neighbouring pieces of reasoning become one."""
    return "\n\n".join(filter(None, texts)).replace(f"{THINK[1]}\n\n{THINK[0]}", "\n\n")


def milliseconds(time: object) -> int | None:
    """Exports give seconds or milliseconds. As seconds, 10**11 would be in the year 5138."""
    if not isinstance(time, int | float) or not 1 < time < 10**14:
        return None
    return round(time * 1000 if time < 10**11 else time)


def read_branches(tree: Tree, place: str, check_size: Callable[[int, int], None]) -> Branches:
    """`check_size` is given the turns and the characters so far. Each version repeats its message, so they multiply."""
    nodes, before = tree.nodes, _speakers_before(tree.nodes, place)
    spoken = {key: previous for key, previous in before.items() if nodes[key].role != "system"}
    pairs = [(previous, key) for key, previous in spoken.items() if previous is not None]
    continued = {previous for previous, _ in pairs}
    asked_after = [previous for previous, key in pairs if nodes[key].role == "user"]
    ends = (spoken.keys() - continued) | {key for key in asked_after if nodes[key].role == "assistant"}

    versions: dict[str | None, _Version] = {}  # by the turn's last message
    openings: list[_Version] = []
    characters = 0
    for end in filter(ends.__contains__, spoken):
        runs: dict[str, list[Node]] = {"assistant": [], "user": []}
        key: str | None = end
        for role, run in runs.items():
            while key is not None and nodes[key].role == role:
                run.append(nodes[key])
                characters += len(nodes[key].text) + _MESSAGE_CHARACTERS
                key = spoken[key]
        check_size(len(versions) + 1, characters)
        versions[end] = _version(runs["user"][::-1], runs["assistant"][::-1])
        (openings if key is None else versions[key].followers).append(versions[end])

    # If the current message is not a last one, or is missing, the newest of what follows is shown.
    current = tree.current if tree.current in spoken else before.get(tree.current or "")
    under = {current}
    for key, previous in spoken.items():
        if previous in under:
            under.add(key)
    last = _by_age([version for key, version in versions.items() if key in under])[-1]
    path = _path_to(next(key for key, version in versions.items() if version is last), nodes)
    answered = {spoken[key] for key in path if nodes[key].role == "user"}
    shown = {last, *(version for key, version in versions.items() if key in answered)}
    return Branches(
        turns=_branch(openings, shown, place),
        system=list(dict.fromkeys(nodes[key].text for key in path if nodes[key].role == "system")),
        joined_messages=sum(nodes[key].role == "user" for key in asked_after),
    )


def _speakers_before(nodes: dict[str, Node], place: str) -> dict[str, str | None]:
    """The nearest user's or assistant's message above each node, depth first. A node without its parent is a root."""
    ranks = {child: rank for node in nodes.values() for rank, child in enumerate(node.children)}
    children = defaultdict(list)
    for key in sorted(nodes, key=lambda key: ranks.get(key, len(ranks))):
        children[nodes[key].parent if nodes[key].parent in nodes else None].append(key)
    before: dict[str, str | None] = {}
    waiting: list[tuple[str, str | None]] = [(key, None) for key in reversed(children[None])]
    while waiting:
        key, previous = waiting.pop()
        before[key] = previous
        waiting += [(child, previous if nodes[key].role == "system" else key) for child in reversed(children[key])]
    if len(before) < len(nodes):
        raise UserFileError(f"{place}: its messages follow each other in a circle.")
    return before


def _path_to(key: str | None, nodes: dict[str, Node]) -> list[str]:
    path = []
    while key is not None and key in nodes:
        path.append(key)
        key = nodes[key].parent
    return path[::-1]


def _version(asked: list[Node], answered: list[Node]) -> _Version:
    model = next((node.model for node in reversed(answered) if node.model), None)
    turn = BranchedTurn(
        message="\n\n".join(node.text for node in asked if node.text),
        reply=imported_reply(paragraphs([node.text for node in answered]), model),
    )
    return _Version(turn, max((node.time for node in asked + answered if node.time), default=None))


def _by_age(versions: list[_Version]) -> list[_Version]:
    """Without a time for each, the order of the tree stands."""
    return sorted(versions, key=lambda each: each.time or 0) if all(each.time for each in versions) else versions


def _branch(choices: list[_Version], shown: Container[_Version], place: str, depth: int = 0) -> list[BranchedTurn]:
    if depth > DEEPEST:
        raise UserFileError(f"{place}: its versions are nested more than {DEEPEST} deep.")
    turns = []
    while choices := _by_age(choices):
        chosen = next((index for index, version in enumerate(choices) if version in shown), len(choices) - 1)
        turn = choices[chosen].turn
        turn.earlier = [_branch([version], shown, place, depth + 1) for version in choices[:chosen]]
        turn.later = [_branch([version], shown, place, depth + 1) for version in choices[chosen + 1 :]]
        turns.append(turn)
        choices = choices[chosen].followers
    return turns
