"""Untrusted text as inert HTML, either exactly or as Markdown."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, paragraph, table
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.token import Token

from ui.kit.highlight import Allowance, Highlighter

# Markdown would swallow these, but a model nearly always means them as written: __init__, C:\temp\*.txt, ****1234.
_LITERAL = re.compile(r"_+|\\[\\`]?(?!\*)|\\\*+|\*{4,}|(?<=\w)~+(?=\w)")
# Nor are these lines quotes, lists or rules: Python's prompt, a comparison, a crontab's fields.
_LITERAL_LINE = re.compile(r">>> |>=|\* \* (?!\* *$)")

# Asterisks are emphasis only where prose puts them, around words. Not in /* a */, *.py, COUNT(*), 2*3*4 or char *p.
_UNSPACED = "\u0e00-\u0eff\u2e80-\U0010ffff"  # scripts without spaces, and emoji
_LETTER = rf"[^\W{_UNSPACED}]"
_OPENER = re.compile(
    rf"""(?: (?<![!-~]) (?<!{_LETTER}) | (?<=[-("'\[~>])    # after a space or an opening mark,
           | (?<=\*/) (?=\*+\w) | (?<=[.,:;!?]) (?=\*\*) )  # or in *a*/*b* and a:**b**
    (?<!\bchar\ ) (?<!\bint\ ) (?<!\bvoid\ ) (?<!\bconst\ )  # not a pointer
    (?! (?<=")\*+" | (?<=')\*+' )                           # not quoted
    (?: \*\*++ (?![),;\]]|/\*) | \* (?= [\w"'(\[`$~<\\\#] | \.\. | [^\0-~] ) )""",
    re.VERBOSE,
)
_CLOSER = re.compile(
    rf"""(?<!\s["'/]) (?<!\*\.) (?<!-\w\])                  # not in "*", /**, *.* or [a-z]*
    (?: \*\*++ | (?<![(\[/=]) \* (?![*$]) )
    (?! {_LETTER} | -\d | (?<=/\*\*)/ | (?<!\*\*)/(?!\*) )  # nor in a*b, 2**-1, a/**/b or a*/""",
    re.VERBOSE,
)
_INDENT = re.compile(r"\n(\t[ \t]*| [ \t]+)")
_CELL_BREAK = re.compile(r"`[^`]*`|\\\||(\|)")

# Some Markdown takes quadratic time or memory, so parsing is metered, and a text past a bound is shown exactly.
# A step is a token, a line or a punctuation mark, and takes 5 to 10 microseconds. Prose has one in ten characters.
MOST_STEPS, STEPS_PER_CHARACTER, MOST_CHARACTERS = 40_000, 4, 64_000
_DEEPEST = 30  # the parser drops what is nested 100 deep
_REPEATED_STEPS = 200  # what each new character of a growing text earns for parsing its last block again


@dataclass
class Budget:
    """The steps that are left. Colouring code has its own share, so that it never costs a text its Markdown."""

    steps: float
    colouring: Allowance = field(default_factory=Allowance)


class _TooComplexError(Exception):
    pass


def exact_block(text: str) -> str:
    """HTML parsers would turn CR into LF, and drop NUL."""
    escaped = html.escape(text).replace("\r", "&#13;").replace("\0", "\ufffd")
    return f'<div class="exact">{escaped}</div>'


def _spend(state: StateBlock | StateInline, steps: int) -> None:
    state.env["budget"].steps -= steps
    if state.env["budget"].steps < 0 or state.level > _DEEPEST:
        raise _TooComplexError


def _meter_blocks(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Runs before each block and each row of a table. A quote has by then scanned all the lines that it might hold."""
    quoted = end - start if state.tokens and state.tokens[-1].type == "blockquote_open" and not silent else 0
    _spend(state, quoted + len(state.tokens) - state.env["tokens"])
    state.env["tokens"] = len(state.tokens)
    return False


def _keep_literal(state: StateInline, silent: bool) -> bool:
    _spend(state, 1)
    match = _LITERAL.match(state.src, state.pos, state.posMax)
    if match:
        state.pending += "" if silent else match[0]
        state.pos = match.end()
    return bool(match)


def _keep_indent(state: StateInline, silent: bool) -> bool:
    """Small models write code without a fence, and a paragraph would drop its indentation."""
    match = _INDENT.match(state.src, state.pos, state.posMax)
    if match:
        if not silent:
            state.push("softbreak", "br", 0)
            state.push("html_inline", "", 0).content = f'<span class="plain">{match[1]}</span>'
        state.pos = match.end()
    return bool(match)


def _emphasis(state: StateInline, silent: bool) -> bool:
    start, known = state.pos, len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    opens, closes = bool(_OPENER.match(state.src, start)), bool(_CLOSER.match(state.src, start))
    for delimiter in state.delimiters[known:]:
        delimiter.open, delimiter.close = delimiter.open and opens, delimiter.close and closes
        state.tokens[delimiter.token].meta["run"] = start, state.pos
    return True


def _unpair_code(state: StateInline) -> None:
    """Undoes the pairs in `**kwargs or x*`, `**/build/**` and `*p = (T*) q`."""
    for opener in state.delimiters:
        if opener.end < 0 or opener.marker != ord("*"):
            continue
        closer = state.delimiters[opener.end]
        inner = state.src[state.tokens[opener.token].meta["run"][1] : state.tokens[closer.token].meta["run"][0]]
        _spend(state, len(inner) // 1000)
        unbalanced = opener.length == 1 and any(inner.count(left) > inner.count(right) for left, right in ("()", "[]"))
        if unbalanced or opener.length + closer.length == 3 or inner[0] == inner[-1] == "/":
            opener.end = -1


def _literal_line(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    literal = _LITERAL_LINE.match(_line(state, start)) and not state.is_code_block(start)
    return bool(literal) and paragraph(state, start, end, silent)


def _line(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """The parser drops a row's surplus cells. Such a row is split again, outside code, and its last cell keeps them."""
    known = len(state.tokens)
    if not table(state, start, end, silent):
        return False
    contents = [(token.map[0], token) for token in state.tokens[known:] if token.type == "inline" and token.map]
    for number, row in groupby(contents, key=lambda content: content[0]):
        cells = [token for _, token in row]
        text = re.sub(r"^\||(?<!\\)\|$", "", _line(state, number).strip())
        if text.count("|") - text.count("\\|") >= len(cells):
            breaks = [match.start() for match in _CELL_BREAK.finditer(text) if match[1]][: len(cells) - 1]
            breaks += [len(text)] * (len(cells) - len(breaks))
            for cell, left, right in zip(cells, [-1, *breaks], breaks, strict=False):
                cell.content = text[left + 1 : right].replace("\\|", "|").strip()
    return True


def _code_block(renderer: object, tokens: Sequence[Token], index: int, options: object, env: dict[str, Any]) -> str:
    token = tokens[index]
    label = html.escape(token.info.strip())
    code = env["highlighter"].render(token.content, token.info, growing=token is env["growing"])
    return (
        f'<figure class="code"><figcaption class="spread caption"><span>{label}</span>'
        f'<button type="button" data-action="copy-code">Copy code</button></figcaption>'
        f'<pre tabindex="0"><code>{code}</code></pre></figure>'
    )


def _list_item(renderer: object, tokens: Sequence[Token], index: int, *context: Any) -> str:
    """Keep the model's own numbering, even when it miscounts."""
    number = tokens[index].info
    return f'<li value="{int(number)}">' if number else "<li>"


def _parser() -> MarkdownIt:
    # Without links and images, no text can cause a request or hide an address behind a label.
    parser = MarkdownIt("js-default", {"html": False, "breaks": True})
    parser.disable(["link", "image", "autolink", "reference", "entity", "lheading"])
    parser.block.ruler.before("table", "meter", _meter_blocks, {"alt": ["blockquote"]})
    parser.block.ruler.before("table", "literal", _literal_line)
    parser.block.ruler.at("table", _table, {"alt": ["paragraph"]})
    parser.inline.ruler.before("newline", "indent", _keep_indent)
    parser.inline.ruler.at("escape", _keep_literal)
    parser.inline.ruler.at("emphasis", _emphasis)
    parser.inline.ruler2.after("balance_pairs", "unpair", _unpair_code)
    parser.add_render_rule("fence", _code_block)
    parser.add_render_rule("code_block", _code_block)
    parser.add_render_rule("list_item_open", _list_item)
    return parser


_PARSER = _parser()


class GrowingMarkdown:
    """Renders a text that grows at its end. Only the last blocks are parsed again, since parsing holds the GIL."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._highlighter = budget, Highlighter(budget.colouring)
        self._growing = False
        self._text = self._settled_text = ""
        self._settled_blocks: list[str] = []
        self._rendered: list[str] = []
        self._due = 0  # the length at which another parse is earned

    def render(self, text: str, *, growing: bool = False) -> list[str]:
        """The HTML of each top-level block. While `growing`, a long last block may lag by a few words.

        The colours of a growing code block lag by more, but not its text.
        """
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        early = growing and len(text) < self._due and text.startswith(self._text)
        if early or (text, growing) == (self._text, self._growing):
            return self._rendered
        self._text, self._growing = text, growing
        if not text.startswith(self._settled_text):
            self._settled_text, self._settled_blocks = "", []
        tail = text[len(self._settled_text) :]
        allowed = min(self._budget.steps, MOST_STEPS, STEPS_PER_CHARACTER * (len(tail) + 10))
        blocks = _blocks(tail, left := Budget(allowed), self._highlighter, growing)
        self._budget.steps -= allowed - left.steps
        self._due = len(text) + int(allowed - left.steps) // _REPEATED_STEPS
        self._rendered = self._settled_blocks + [markup for _, markup in blocks]

        # A block is settled once two lines of what follows are whole: "2" may yet continue a list as "2.", and
        # "a | b" is a table's head only while the next line looks like its rule.
        lines = tail.split("\n")
        settled = max((index for index, (line, _) in enumerate(blocks) if line < len(lines) - 2), default=0)
        if settled:
            self._settled_text += "\n".join(lines[: blocks[settled][0]]) + "\n"
            self._settled_blocks += [markup for _, markup in blocks[:settled]]
        return self._rendered


def _blocks(text: str, budget: Budget, highlighter: Highlighter, growing: bool) -> list[tuple[int, str]]:
    """(first line, HTML) of each top-level block."""
    try:
        if len(text) > MOST_CHARACTERS or (text and budget.steps <= 0):
            raise _TooComplexError
        budget.steps -= text.count("\n")
        tokens = _PARSER.parse(text, {"budget": budget, "tokens": 0})
    except _TooComplexError:
        return [(0, exact_block(text))]
    starts = [(index, token.map[0]) for index, token in enumerate(tokens) if token.level == 0 and token.map]
    ends = [index for index, _ in starts[1:]] + [len(tokens)]
    last = next((token for token in reversed(tokens) if token.nesting >= 0), None)
    env = {"highlighter": highlighter, "growing": last if growing else None}
    return [
        (line, _PARSER.renderer.render(tokens[start:end], _PARSER.options, env))
        for (start, line), end in zip(starts, ends, strict=False)
    ]
