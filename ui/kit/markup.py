"""Untrusted text as inert HTML, either exactly or as Markdown."""

import html
import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

# Markdown would swallow these, but a model nearly always means them as written: __init__, 2*3*4, \(x\), C:\\.
_LITERAL = re.compile(r"_+|(?<=[0-9A-Za-z])\*++(?=[0-9A-Za-z(])|(?<=\))\*++(?=[0-9A-Za-z(])|\\(?![*_`#|])")


def exact(text: str) -> str:
    """For an element with `white-space: pre-wrap`. HTML parsers would turn CR into LF, and drop NUL."""
    return html.escape(text).replace("\r", "&#13;").replace("\0", "\ufffd")


def _keep_literal(state: StateInline, silent: bool) -> bool:
    match = _LITERAL.match(state.src, state.pos, state.posMax)
    if match:
        state.pending += "" if silent else match[0]
        state.pos = match.end()
    return bool(match)


def _code_block(renderer: object, tokens: Sequence[Token], index: int, *context: Any) -> str:
    label, code = html.escape(tokens[index].info.strip()), html.escape(tokens[index].content)
    return (
        f'<figure class="code"><figcaption><span>{label}</span>'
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
    parser.inline.ruler.before("escape", "literal", _keep_literal)
    parser.add_render_rule("fence", _code_block)
    parser.add_render_rule("code_block", _code_block)
    parser.add_render_rule("list_item_open", _list_item)
    return parser


_PARSER = _parser()


class GrowingMarkdown:
    """Renders a text that grows at its end. Only the last blocks are parsed again, since parsing holds the GIL."""

    def __init__(self) -> None:
        self._settled_text = ""
        self._settled_blocks: list[str] = []

    def render(self, text: str) -> list[str]:
        """The HTML of each top-level block."""
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if not text.startswith(self._settled_text):
            self._settled_text, self._settled_blocks = "", []
        tail = text[len(self._settled_text) :]
        blocks = _blocks(tail)
        rendered = self._settled_blocks + [markup for _, markup in blocks]

        # A block is settled once two lines of what follows are whole: "2" may yet continue a list as "2.", and
        # "a | b" is a table's head only while the next line looks like its rule.
        lines = tail.split("\n")
        settled = max((index for index, (line, _) in enumerate(blocks) if line < len(lines) - 2), default=0)
        if settled:
            self._settled_text += "\n".join(lines[: blocks[settled][0]]) + "\n"
            self._settled_blocks += [markup for _, markup in blocks[:settled]]
        return rendered


def _blocks(text: str) -> list[tuple[int, str]]:
    """(first line, HTML) of each top-level block."""
    tokens = _PARSER.parse(text)
    starts = [(index, token.map[0]) for index, token in enumerate(tokens) if token.level == 0 and token.map]
    ends = [index for index, _ in starts[1:]] + [len(tokens)]
    return [
        (line, _PARSER.renderer.render(tokens[start:end], _PARSER.options, {}))
        for (start, line), end in zip(starts, ends, strict=False)
    ]
