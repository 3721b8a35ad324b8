"""CSV as spreadsheets write it, and as they can safely open it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from hosting.user_files import UserFileError

# What a spreadsheet would run as a formula, in ASCII or full width. Apostrophes count so that the guard can be undone.
_FORMULA = re.compile(r"'*(?:\s*[=+\-@＝＋－＠]|[\t\r])")


def write_csv(rows: Iterable[Sequence[str]]) -> str:
    """A cell that looks like a formula gets a leading apostrophe. Quotes stop semicolon locales splitting cells."""
    output = io.StringIO()
    csv.writer(output, quoting=csv.QUOTE_ALL).writerows(
        ["'" + cell if _FORMULA.match(cell) else cell for cell in row] for row in rows
    )
    return output.getvalue()


def read_csv(lines: Iterable[str], delimiter: str, name: str, first_line: int = 1) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds anything, with the number of the line on which it starts."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                yield line, [cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell for cell in row]
            line = first_line + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            cause = f"a cell is longer than {csv.field_size_limit():,} characters, or its quote is never closed"
        else:
            cause = 'a quoted cell is not closed properly. Write a quote inside a quoted cell twice ("")'
        raise UserFileError(f"{name}, line {line}: {cause}.") from None
