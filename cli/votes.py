"""`votes`: write the stored blind votes as JSON Lines."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from arena.votes import Vote, VoteStore, VoteStoreError
from cli.options import Option, UsageError, one_of, read_options
from cli.serve import OPTIONS as SERVE_OPTIONS
from evaluation.user_files import json_line
from hosting.settings import default_data_dir

EXPORT_VERSION = 1


OPTIONS = (
    *(option for option in SERVE_OPTIONS if option.flag == "--data-dir"),
    Option("--output", "FILE", Path, "where to write (default: standard output)", has_variable=False),
    Option(
        "--records",
        "KIND",
        one_of(("pairs", "votes")),
        "pairs (default): prompt, chosen and rejected, for votes with a winner; votes: every vote, as stored",
        has_variable=False,
    ),
)


def main(arguments: Sequence[str]) -> None:
    given = read_options(
        OPTIONS, arguments, os.environ, description="Export the blind votes as JSON Lines.", command="votes"
    )
    store = VoteStore(given.get("data_dir", default_data_dir()).expanduser())
    as_record = asdict if given.get("records") == "votes" else _pair
    output = given["output"].expanduser() if "output" in given else None
    records = (as_record(vote) for vote in store)
    try:
        if not store.path.is_file():
            raise UsageError(f"There are no votes in {store.path.parent}. Give the server's --data-dir.")
        if output and output.exists() and output.samefile(store.path):
            raise UsageError("--output is the file that holds the votes. Choose another.")
        written, skipped = _write_file(records, output) if output else _write(records, sys.stdout.buffer)
    except VoteStoreError as error:
        raise UsageError(f"{store.path} cannot be read: {error}.") from None
    except BrokenPipeError:  # `votes | head`; without this, Python complains again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    except OSError as error:
        raise UsageError(f"Cannot write to {output or 'standard output'}: {error.strerror}.") from None
    left_out = f" Left out {skipped:,} with no winner or with the same text on both sides." if skipped else ""
    print(f"Wrote {written:,} of {written + skipped:,} votes.{left_out}", file=sys.stderr)


def _pair(vote: Vote) -> dict[str, Any] | None:
    """A vote judges whole conversations, which share only their first message. So the later ones go in each side."""
    if vote.outcome not in ("a", "b") or vote.a.messages == vote.b.messages:
        return None
    chosen, rejected = (vote.a, vote.b) if vote.outcome == "a" else (vote.b, vote.a)
    return {
        "prompt": chosen.messages[:1],
        "chosen": chosen.messages[1:],
        "rejected": rejected.messages[1:],
        "chosen_model": chosen.model,
        "rejected_model": rejected.model,
        "complete": all(ending == "finished" for ending in chosen.endings + rejected.endings),
        "time": vote.time,
    }


def _write_file(records: Iterable[dict[str, Any] | None], path: Path) -> tuple[int, int]:
    """An export that fails leaves the earlier one in place."""
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as file:
            return _write(records, file)
    path = path.resolve()
    with TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            counts = _write(records, file)
        draft.replace(path)
    return counts


def _write(records: Iterable[dict[str, Any] | None], file: BinaryIO) -> tuple[int, int]:
    """Returns how many were written, and how many were None."""
    written = skipped = 0
    for record in records:
        if record is None:
            skipped += 1
            continue
        file.write(json_line({**record, "version": EXPORT_VERSION}).encode())
        written += 1
    file.flush()
    return written, skipped
