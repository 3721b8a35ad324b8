"""Blind votes and their conversations, in one SQLite file. Every method blocks, and may be called from any thread."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, get_args

from arena.ratings import Matchup

FILE_NAME = "votes.sqlite3"
FORMAT_VERSION = 1  # SQLite's `user_version`
_PAGE_ROWS = 200
_LOCK_SECONDS = 10

Outcome = Literal["a", "b", "tie", "both_bad"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)

_SCHEMA = (
    """CREATE TABLE votes (
        id INTEGER PRIMARY KEY,
        battle TEXT NOT NULL UNIQUE,
        time TEXT NOT NULL,
        outcome TEXT NOT NULL CHECK (outcome IN ('a', 'b', 'tie', 'both_bad')),
        model_a TEXT NOT NULL,
        model_b TEXT NOT NULL,
        side_a TEXT NOT NULL,
        side_b TEXT NOT NULL
    )""",
    "CREATE INDEX results ON votes (model_a, model_b, outcome)",  # so that counting reads no conversations
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class VoteStoreError(Exception):
    """The votes could not be read or written. The message holds no path, so a visitor may see it."""


@dataclass(frozen=True)
class Side:
    """One model's half of a battle."""

    model: str
    messages: list[dict[str, str]]  # user and assistant in turn
    endings: list[str]  # why each reply ended
    system: str = ""
    sampling: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Vote:
    battle: str
    outcome: Outcome
    a: Side
    b: Side
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))


class VoteStore:
    """Nothing is created until the first vote."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME

    def add(self, vote: Vote) -> Outcome:
        """Returns the battle's outcome once it is on disk. A battle's first vote stands."""
        sides = [json.dumps(asdict(side)) for side in (vote.a, vote.b)]
        with _explained():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(mode=0o600)  # it holds what visitors wrote
            with self._connect() as database:
                database.execute("BEGIN IMMEDIATE")
                if not _has_schema(database):
                    for statement in _SCHEMA:
                        database.execute(statement)
                database.execute(
                    "INSERT INTO votes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (battle) DO NOTHING",
                    (vote.battle, vote.time, vote.outcome, vote.a.model, vote.b.model, *sides),
                )
                (outcome,) = database.execute("SELECT outcome FROM votes WHERE battle = ?", (vote.battle,)).fetchone()
                database.execute("COMMIT")
        return outcome

    def matchups(self) -> list[Matchup]:
        """The counts that ratings need. "Both are bad" says that neither is better, so it is a tie."""
        rows = self._read(
            "SELECT model_a, model_b, sum(outcome = 'a'), sum(outcome = 'b'), sum(outcome IN ('tie', 'both_bad')) "
            "FROM votes GROUP BY model_a, model_b"
        )
        return [Matchup(*row) for row in rows]

    def __iter__(self) -> Iterator[Vote]:
        """Every vote, oldest first. It reads a page at a time, so that a slow reader never holds up a new vote."""
        last = 0
        query = "SELECT id, battle, outcome, time, side_a, side_b FROM votes WHERE id > ? ORDER BY id LIMIT ?"
        while rows := self._read(query, last, _PAGE_ROWS):
            for number, battle, outcome, time, *sides in rows:
                try:
                    a, b = (Side(**json.loads(side)) for side in sides)
                except (TypeError, ValueError):
                    raise VoteStoreError(f"the conversation of vote {number} is damaged") from None
                yield Vote(battle, outcome, a, b, time)
            last = rows[-1][0]

    def _read(self, query: str, *parameters: object) -> list[Any]:
        with _explained():
            if not self.path.exists():
                return []
            with self._connect() as database:
                return database.execute(query, parameters).fetchall() if _has_schema(database) else []

    def _connect(self) -> closing[sqlite3.Connection]:
        """Closing rolls back what was not committed."""
        return closing(sqlite3.connect(self.path, timeout=_LOCK_SECONDS, isolation_level=None))


def _has_schema(database: sqlite3.Connection) -> bool:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version not in (0, FORMAT_VERSION):
        raise VoteStoreError(f"the file of votes has format version {version}, and this release reads {FORMAT_VERSION}")
    return bool(version)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise VoteStoreError(str(error)) from error
    except OSError as error:
        raise VoteStoreError(f"the data folder cannot be used ({error.strerror})") from error
