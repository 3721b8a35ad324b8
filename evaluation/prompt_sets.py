"""Reading a prompt set: plain lines, CSV or JSON Lines."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple

from engines import Message
from evaluation.messages import check_parts, read_entries, read_message
from evaluation.spreadsheets import read_csv
from evaluation.user_files import UserFileError

FORMATS = {"text": "one prompt per line", "csv": "CSV", "jsonl": "JSON Lines"}
# Not .txt, which is also what Excel calls its tab-separated "Unicode text".
_SUFFIXES = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_PROMPT_NAMES = ("prompt", "question", "instruction", "input", "text", "prompts")  # the first that is present counts
_SYSTEM_NAMES = ("system", "system prompt", "system_prompt")
_EXPORT_KEYS = {"version", "messages", "fields", "replies"}  # a line of our own results
MAX_CELLS = 200_000  # where the prompts are limited too; a row has a cell in every column of the results
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_HEADER_LINES = 20  # how far down a header is looked for
_SHOWN_FIELDS, _SHOWN_CHARACTERS = 4, 200
_FENCE = re.compile(r"\s*```\w*\n")
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[{"])')


@dataclass(frozen=True)
class Case:
    """One row of a prompt set."""

    line: int
    prompt: str
    system: str
    history: tuple[Message, ...]  # earlier turns
    fields: Mapping[str, Any]  # the row's other columns, such as an id or the expected answer

    @cached_property
    def details(self) -> str:
        """A few lines on what the row holds beside its prompt."""
        fields = {"system": self.system, "earlier messages": len(self.history) or None, **self.fields}
        lines = islice(
            (f"{name}: {text}" for name, value in fields.items() if (text := cell_text(value))), _SHOWN_FIELDS
        )
        return "\n".join(line[:_SHOWN_CHARACTERS] + "…" * (len(line) > _SHOWN_CHARACTERS) for line in lines)

    def messages(self, default_system: str) -> list[Message]:
        system = self.system or default_system
        opening = [{"role": "system", "content": system}] if system.strip() else []
        return [*opening, *self.history, {"role": "user", "content": self.prompt}]


@dataclass(frozen=True)
class PromptSet:
    cases: tuple[Case, ...]
    format: str
    notes: tuple[str, ...]  # what was passed over

    @property
    def summary(self) -> str:
        count = f"{len(self.cases):,} prompt{'s' * (len(self.cases) != 1)}"
        return " ".join([f"{count}, read as {FORMATS[self.format]}.", *self.notes])


class _Header(NamedTuple):
    rank: int  # of its name for the prompt's column
    columns: int
    lines_above: int
    delimiter: str


def read_prompt_set(text: str, name: str, format: str | None = None, *, most: int | None = None) -> PromptSet:
    """Without a `format`, the suffix of `name` decides, or else the content. Raises `UserFileError`."""
    text = _unfenced(text)
    format = format or _SUFFIXES.get(PurePath(name).suffix.lower()) or detect_format(text)
    if most is not None and format == "jsonl":
        check_parts(text, name)
    notes: list[str] = []
    cases, blank_lines, columns = [], [], {"prompt"}
    for line, record in _READERS[format](text, name, notes) if text.strip() else ():
        case = _case(line, record, f"{name}, line {line}")
        if case.prompt.strip():
            cases.append(case)
        else:
            blank_lines.append(line)
        if most is not None and len(cases) > most:
            raise UserFileError(f"{name} has more than {most:,} prompts. Run it with `terrarium prompts`, or split it.")
        columns.update(case.fields)
        if most is not None and len(columns) * (len(cases) + len(blank_lines)) > MAX_CELLS:
            raise UserFileError(f"{name} has more than {MAX_CELLS:,} cells. Remove some columns or empty rows.")
    if not cases:
        raise UserFileError(f"{name} holds no prompts.")
    if blank_lines:
        notes.append(f"Rows with no prompt were left out: {len(blank_lines):,}, the first on line {blank_lines[0]}.")
    return PromptSet(tuple(cases), format, tuple(notes))


def detect_format(text: str) -> str:
    text = _unfenced(text)
    if any(_JSON_START.match(line) for line in text.strip().split("\n", 2)[:2]) or _JSON_START.match(text):
        return "jsonl"  # under a title too, so that the reader names that line
    if (header := _find_header(text)) is None:
        return "text"
    if header.delimiter == _NO_DELIMITER:  # a lone word such as "question" is more likely a prompt than a header
        return "csv" if header.rank == 0 else "text"
    # Further down, a prompt can look like a header by chance. A real one has rows as wide as itself below it.
    rows = csv.reader(text.split("\n", _HEADER_LINES)[header.lines_above : _HEADER_LINES], delimiter=header.delimiter)
    with suppress(csv.Error):
        if not header.lines_above or [len(row) for row in rows if row][1:2] == [header.columns]:
            return "csv"
    return "text"


def _unfenced(text: str) -> str:
    """Without the Markdown fence that comes along when a set is copied from a chat. Lines keep their numbers."""
    opening = _FENCE.match(text)
    if not opening or not text.rstrip().endswith("\n```"):
        return text
    return "\n" * opening[0].count("\n") + text.rstrip()[opening.end() : -3]


def _read_lines(text: str, name: str, notes: list[str]) -> Iterator[tuple[int, Any]]:
    return ((number, line.strip()) for number, line in enumerate(text.split("\n"), start=1) if line.strip())


def _read_json(text: str, name: str, notes: list[str]) -> Iterator[tuple[int, Any]]:
    return iter(read_entries(text, name)[1])


def _read_table(text: str, name: str, notes: list[str]) -> Iterator[tuple[int, Any]]:
    header = _find_header(text)
    if header is None:
        first = text.strip().partition("\n")[0][:60]
        raise UserFileError(
            f"{name} has no column named prompt: it begins with {first!r}. "
            "Add a header row, or save one prompt per line as a .txt file."
        )
    lines = [line + "\n" for line in text.split("\n")]
    if above := sum(bool(line.strip(f'{_DELIMITERS}" \n')) for line in lines[: header.lines_above]):
        notes.append(f"{above} line{'s' * (above != 1)} above the header {'was' if above == 1 else 'were'} left out.")
    rows = read_csv(lines[header.lines_above :], header.delimiter, name, header.lines_above + 1)
    line, cells = next(rows)
    columns = [cell.strip() for cell in cells]
    named = Counter(column.lower() for column in columns if column)
    if twice := next((column for column in named if named[column] > 1), None):
        raise UserFileError(f"{name}, line {line}: two columns are named {twice}. Rename one.")
    kept = [(index, column) for index, column in enumerate(columns) if column]
    columns = columns[: (width := kept[-1][0] + 1)]
    for line, cells in rows:
        if any(cell.strip() for cell in cells[width:]):
            raise UserFileError(
                f"{name}, line {line}: this row has more cells than the header names. "
                f"Put quotes around a cell that contains {header.delimiter!r}."
            )
        cells = [cell.strip() for cell in cells[:width]]
        if cells != columns:  # files that were joined repeat their header
            yield line, {column: cells[index] if index < len(cells) else "" for index, column in kept}


_READERS = {"text": _read_lines, "csv": _read_table, "jsonl": _read_json}


def _find_header(text: str) -> _Header | None:
    """The first line that names the prompt's column among the most others; a title or a row may use the word too."""
    found = []
    for index, line in enumerate(text.split("\n", _HEADER_LINES)[:_HEADER_LINES]):
        for delimiter in _DELIMITERS if len(line) < csv.field_size_limit() else ():
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip().lower() for cell in cells]
            if ranks := [_PROMPT_NAMES.index(name) for name in names if name in _PROMPT_NAMES]:
                # With one column the delimiter is unknown, and a spreadsheet quotes only its own.
                found.append(_Header(min(ranks), len(cells), index, delimiter if len(cells) > 1 else _NO_DELIMITER))
    return max(found, key=lambda header: header.columns, default=None)


def _case(line: int, record: Any, where: str) -> Case:
    if isinstance(record, str):
        return Case(line, record, "", (), {})
    if isinstance(record, list):
        record = {"messages": record}
    if not isinstance(record, dict):
        raise UserFileError(f'{where}: expected a string, or an object such as {{"prompt": "Hello"}}.')
    if record.keys() >= _EXPORT_KEYS and isinstance(record["fields"], dict):
        return _conversation(line, record["messages"], "", record["fields"], where)
    fields, keys = dict(record), {key.strip().lower(): key for key in record}

    def take(names: Sequence[str]) -> str:
        key = next((keys.pop(name) for name in names if name in keys), None)
        value = None if key is None else fields.pop(key)
        if isinstance(value, list | dict):
            raise UserFileError(f"{where}: {key} must be text.")
        return cell_text(value)

    system = take(_SYSTEM_NAMES)
    listed = keys.get("messages" if "messages" in keys or keys.keys() & _PROMPT_NAMES else "conversations")
    if isinstance(record.get(listed), list):
        return _conversation(line, fields.pop(listed), system, fields, where)
    if not keys.keys() & _PROMPT_NAMES:
        raise UserFileError(f"{where}: there is no prompt or messages key, only: {', '.join(record)[:200]}.")
    alpaca = next(name for name in _PROMPT_NAMES if name in keys) == "instruction"
    prompt = take(_PROMPT_NAMES)
    if alpaca and (subject := take(["input"])):
        prompt += f"\n\n{subject}"
    return Case(line, prompt, system, (), fields)


def _conversation(line: int, items: Any, system: str, fields: dict[str, Any], where: str) -> Case:
    """The last message from the user is the prompt, and a reply after it is kept as the reference."""
    messages = [read_message(item, where) for item in items] if isinstance(items, list) else []
    turns = [message for message in messages if message["role"] != "system"]
    system = "\n\n".join(filter(None, [system, *(each["content"] for each in messages if each["role"] == "system")]))
    if turns and turns[-1]["role"] == "assistant":
        fields.setdefault("reference", turns.pop()["content"])
    if not turns or turns[-1]["role"] != "user":
        raise UserFileError(f"{where}: the messages need one from the user to reply to.")
    return Case(line, turns[-1]["content"], system, tuple(turns[:-1]), fields)


def cell_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
