"""CSV as spreadsheets write it, and as they can safely open it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from evaluation.user_files import UserFileError

# What a spreadsheet would run as a formula, in ASCII or full width. Apostrophes count so that the guard can be undone.
# Where the separator is a semicolon, our quotes count for nothing, and a cell starts after each of those and each line.
_FORMULA = r"'*(?:\s*[=+\-@＝＋－＠]|[\t\r])"
_INNER_FORMULA = r"'*(?:[=@＝＠]|[+\-＋－](?! [^\n(|!;]*+(?:\n|\Z)))"  # but not a list's item that calls nothing
_UNGUARDED = re.compile(rf"\A(?={_FORMULA})|(?<=[;\n])(?={_INNER_FORMULA})")
_GUARD = re.compile(rf"\A'(?={_FORMULA})|(?<=[;\n])'(?={_INNER_FORMULA})")


def write_csv(rows: Iterable[Sequence[str]]) -> str:
    """What a spreadsheet could take for a formula gets an apostrophe before it, which `read_csv` takes away."""
    output = io.StringIO()
    csv.writer(output, quoting=csv.QUOTE_ALL).writerows([_UNGUARDED.sub("'", cell) for cell in row] for row in rows)
    return output.getvalue()


def read_csv(lines: Iterable[str], delimiter: str, name: str, first_line: int = 1) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds anything, with the number of the line on which it starts."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                yield line, [_GUARD.sub("", cell) for cell in row]
            line = first_line + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            cause = f"a cell is longer than {csv.field_size_limit():,} characters, or its quote is never closed"
        else:
            cause = 'a quoted cell is not closed properly. Write a quote inside a quoted cell twice ("")'
        raise UserFileError(f"{name}, line {line}: {cause}.") from None
