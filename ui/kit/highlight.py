"""Untrusted code as coloured HTML, at a bounded cost. What cannot be coloured stays plain."""

import html
import re
import time
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any

from pygments.lexer import Lexer, default, include
from pygments.lexers import get_all_lexers, get_lexer_by_name
from pygments.lexers.c_cpp import CLexer, CppLexer
from pygments.styles.gh_dark import GhDarkStyle
from pygments.styles.xcode import XcodeStyle
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String

# A match of a regular expression cannot be interrupted, and holds the GIL. So only these lexers are used, which were
# fuzzed within the bounds below. Fuzz any that you add.
LANGUAGES = (
    *("bash", "c", "cpp", "csharp", "css", "diff", "docker", "go", "html", "ini", "java", "javascript", "json", "jsx"),
    *("julia", "kotlin", "lua", "make", "php", "powershell", "python", "ruby", "rust", "splus", "sql", "swift", "toml"),
    *("tsx", "typescript", "xml", "yaml"),
)
MOST_CHARACTERS, LONGEST_LINE, LONGEST_GAP = 16_000, 500, 120
_GAP = re.compile(rf"(?<!\s)\s{{{LONGEST_GAP + 1}}}")
_BLOCK_SECONDS = 0.2  # ordinary code takes 1 or 2 microseconds a character
_LAG = 16  # a growing block is coloured again once it is longer by this part of its length

_LABELS = {label: labels[0] for _, labels, *_ in get_all_lexers(plugins=False) for label in labels} | {
    "h": "c",
    "hpp": "cpp",
    "jsonc": "json",
    "yml": "yaml",
}
_CLASSES = {
    "k": (Keyword, Operator.Word, Comment.Preproc),
    "s": (String, Comment.PreprocFile),
    "c": (Comment,),
    "n": (Number,),
    "f": (Name.Function, Name.Class, Name.Builtin, Name.Decorator, Name.Attribute, Name.Variable),
    "t": (Name.Tag,),
    "i": (Generic.Inserted,),
    "d": (Generic.Deleted,),
}

# The usual root state looks for functions, with patterns that take cubic time.
_C_STATES = {"root": [include("whitespace"), include("keywords"), default("statement")]}
_OWN_LEXERS = {"c": type("C", (CLexer,), {"tokens": _C_STATES}), "cpp": type("Cpp", (CppLexer,), {"tokens": _C_STATES})}


class _LightStyle(XcodeStyle):
    """The only light style whose colours all have enough contrast. It leaves these tokens black."""

    styles = XcodeStyle.styles | {
        Name.Function: XcodeStyle.styles[Name.Class],
        Name.Tag: XcodeStyle.styles[Keyword],
        Generic.Inserted: XcodeStyle.styles[Comment],
        Generic.Deleted: XcodeStyle.styles[String],
    }


@dataclass
class Allowance:
    """The processor time that is left for colouring. Tokens cannot be counted instead, as some take far longer."""

    seconds: float = 0.3


def highlight_css() -> str:
    return "".join(
        f"{scope} .{name} {{ color: #{style.style_for_token(kinds[0])['color']}; }}\n"
        for scope, style in ((".code", _LightStyle), (".dark .code", GhDarkStyle))
        for name, kinds in _CLASSES.items()
    )


class Highlighter:
    """Colours the code blocks of one text, which may be rendered again and again as it grows."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance, self._for_drafts = allowance, Allowance(1)
        self._whole: dict[tuple[str, str], str] = {}
        self._draft = "", "", ""  # the language, the start of the growing block, and its HTML

    def render(self, code: str, label: str, *, growing: bool = False) -> str:
        """HTML whose text is exactly `code`. While `growing`, its last lines may still be plain."""
        language = _LABELS.get(next(iter(label.lower().split()), ""), "")
        if language not in LANGUAGES:
            return _escape(code)
        if not growing:
            if (language, code) not in self._whole:
                self._whole[language, code] = _coloured(code, language, self._allowance) or _escape(code)
            return self._whole[language, code]
        drafted, start, markup = self._draft
        if drafted != language or not code.startswith(start):
            start = markup = ""
        lines = code[: code.rfind("\n") + 1]
        if len(lines) > len(start) + len(start) // _LAG:
            start, markup = lines, _coloured(lines, language, self._for_drafts) or markup + _escape(lines[len(start) :])
        self._draft = language, start, markup
        return markup + _escape(code[len(start) :])


def _escape(code: str) -> str:
    return html.escape(code, quote=False)


@cache
def _lexer(language: str) -> Lexer:
    if language in _OWN_LEXERS:
        return _OWN_LEXERS[language]()
    return get_lexer_by_name(language, startinline=True)  # PHP seldom comes with its opening tag


@cache
def _class_of(kind: Any) -> str:
    named = (name for name, kinds in _CLASSES.items() if kind in kinds)
    return next(named, "") or (_class_of(kind.parent) if kind.parent else "")


def _coloured(code: str, language: str, allowance: Allowance) -> str | None:
    if allowance.seconds <= 0 or len(code) > MOST_CHARACTERS:
        return None
    if max(map(len, code.split("\n"))) > LONGEST_LINE or _GAP.search(code):
        return None
    lexer, names, texts = _lexer(language), list[str](), list[str]()
    started = time.thread_time()
    deadline = started + min(allowance.seconds, _BLOCK_SECONDS)
    try:
        # Unlike `get_tokens`, this changes no line end or byte-order mark. Lexers expect a last line end.
        for _, kind, text in lexer.get_tokens_unprocessed(code + "\n"):
            if time.thread_time() > deadline:
                return None
            names.append(names[-1] if names and text.isspace() else _class_of(kind))  # for fewer spans
            texts.append(text)
    except Exception:  # a lexer's bug must not cost the reply
        return None
    finally:
        allowance.seconds -= time.thread_time() - started
    if "".join(texts) != code + "\n":
        return None
    pieces, end = [], 0
    for name, run in groupby(zip(names, texts, strict=True), key=lambda token: token[0]):
        start, end = end, end + sum(len(text) for _, text in run)
        text = _escape(code[start:end])
        pieces.append(f'<span class="{name}">{text}</span>' if name and text else text)
    return "".join(pieces)
