"""Untrusted text as inert HTML, either exactly or as Markdown."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

# Markdown would swallow these, but a model nearly always means them as written: __init__, 2*3*4, \(x\), C:\\.
_LITERAL = re.compile(r"_+|(?<=[0-9A-Za-z])\*++(?=[0-9A-Za-z(])|(?<=\))\*++(?=[0-9A-Za-z(])|\\(?![*_`#|])")

# Some Markdown takes quadratic time or memory, so parsing is metered, and a text past a bound is shown exactly.
# A step is a token, a line or a punctuation mark, and takes 5 to 10 microseconds. Prose has one in ten characters.
MOST_STEPS, STEPS_PER_CHARACTER, MOST_CHARACTERS = 40_000, 4, 64_000
_DEEPEST = 30  # the parser drops what is nested 100 deep
_REPEATED_STEPS = 200  # what each new character of a growing text earns for parsing its last block again


@dataclass
class Budget:
    """The steps that are left."""

    steps: float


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


def _code_block(renderer: object, tokens: Sequence[Token], index: int, *context: Any) -> str:
    label, code = html.escape(tokens[index].info.strip()), html.escape(tokens[index].content)
    return (
        f'<figure class="code"><figcaption class="spread caption"><span>{label}</span>'
        f'<button type="button" data-action="copy-code">Copy code</button></figcaption>'
        f"<pre><code>{code}</code></pre></figure>"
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
    parser.inline.ruler.before("escape", "literal", _keep_literal)
    parser.add_render_rule("fence", _code_block)
    parser.add_render_rule("code_block", _code_block)
    parser.add_render_rule("list_item_open", _list_item)
    return parser


_PARSER = _parser()


class GrowingMarkdown:
    """Renders a text that grows at its end. Only the last blocks are parsed again, since parsing holds the GIL."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._text = self._settled_text = ""
        self._settled_blocks: list[str] = []
        self._rendered: list[str] = []
        self._due = 0  # the length at which another parse is earned

    def render(self, text: str, *, growing: bool = False) -> list[str]:
        """The HTML of each top-level block. While `growing`, a long last block may lag by a few words."""
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if text == self._text or (growing and len(text) < self._due and text.startswith(self._text)):
            return self._rendered
        self._text = text
        if not text.startswith(self._settled_text):
            self._settled_text, self._settled_blocks = "", []
        tail = text[len(self._settled_text) :]
        allowed = min(self._budget.steps, MOST_STEPS, STEPS_PER_CHARACTER * (len(tail) + 10))
        blocks = _blocks(tail, left := Budget(allowed))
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


def _blocks(text: str, budget: Budget) -> list[tuple[int, str]]:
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
    return [
        (line, _PARSER.renderer.render(tokens[start:end], _PARSER.options, {}))
        for (start, line), end in zip(starts, ends, strict=False)
    ]
