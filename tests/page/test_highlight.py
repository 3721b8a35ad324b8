"""Coloured code, without a browser."""

import html
import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pygments.lexers.python import PythonLexer

from ui.kit.highlight import LANGUAGES, LONGEST_GAP, LONGEST_LINE, MOST_CHARACTERS, Allowance, highlight_css
from ui.kit.markup import Budget, GrowingMarkdown

FUNCTION = 'def double(x):\n    """Twice\n    x."""\n    return 2 * x  # <b>\n\n'
PIECES = [*"\n\n \t\"'`\\<>&{}()#$=:1é\ufeff\u2028\x0c", "a", "if ", "/*", "*/", "<script>", "</code>", "&lt;", "<<A\n"]


def render(text, budget=None):
    return "".join(GrowingMarkdown(budget or Budget(math.inf)).render(text))


def code_in(markup):
    return re.search('<pre tabindex="0"><code>(.*)</code></pre>', markup, re.DOTALL)[1]


def text_of(markup):
    text = re.sub(r'<span class="\w">|</span>', "", code_in(markup))
    assert "<" not in text
    return html.unescape(text)


def is_coloured(markup):
    return "<span" in code_in(markup)


@pytest.mark.parametrize("language", LANGUAGES)
def test_each_language_is_coloured(language):
    assert is_coloured(render(f'```{language}\n# a\n+ 1\n<a b="c">if x = "y"; // z\n```'))


@settings(max_examples=300)
@given(st.sampled_from(LANGUAGES), st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_the_text_of_a_block_is_exactly_its_code(language, code):
    assert text_of(render(f"~~~{language}\n{code}\n~~~")) == code + "\n"
    assert text_of(render(f"~~~{language}\n{code}a")) == code + "a"


@pytest.mark.parametrize(
    ("label", "coloured"),
    [("Python", True), (" py title=a", True), ("C++", True), ("R", True), ("", False), ("perl", False), ("<b>", False)],
)
def test_only_the_label_chooses_the_language(label, coloured):
    assert is_coloured(render(f"```{label}\n#!/usr/bin/env python\n{FUNCTION}```")) == coloured


@pytest.mark.parametrize(
    "code",
    [FUNCTION * (MOST_CHARACTERS // len(FUNCTION) + 1), "1" * (LONGEST_LINE + 1), "1" + "\n" * (LONGEST_GAP + 1) + "2"],
    ids=["size", "line", "gap"],
)
def test_code_past_a_bound_is_plain(code):
    markup = render(f"```python\n{code}")
    assert (is_coloured(markup), text_of(markup)) == (False, code)


def test_a_spent_allowance_leaves_code_plain_and_markdown_as_it_is():
    budget = Budget(math.inf, Allowance(1e-9))
    *_, last = (render(f"*a*\n```python\n{FUNCTION * 100}```", budget) for _ in range(20))
    assert last.startswith("<p><em>a</em>")
    assert not is_coloured(last)


@pytest.mark.parametrize("ending", ["", "```", "```\nDone.\n\n- a\n  ```c\n  int a;\n  ```\n- b\n\nc\n\n"])
def test_a_growing_block_shows_its_text_at_once_and_is_seldom_lexed(ending, monkeypatch):
    lexed, lex = [], PythonLexer.get_tokens_unprocessed
    monkeypatch.setattr(PythonLexer, "get_tokens_unprocessed", lambda *call: lexed.append(len(call[1])) or lex(*call))
    growing, code = GrowingMarkdown(Budget(math.inf)), FUNCTION * 40
    for length in range(20, len(code), 7):
        [markup] = growing.render(f"```python\n{code[:length]}", growing=True)
        assert is_coloured(markup)
        assert text_of(markup).rstrip() == code[:length].rstrip()
    for length in range(len(ending) + 1):
        growing.render(text := f"```python\n{code}{ending[:length]}", growing=True)
    final = "".join(growing.render(text))
    assert sum(lexed) < 20 * len(code)
    assert final == render(text)


def luminance(colour):
    channels = [int(colour[start : start + 2], 16) / 255 for start in (0, 2, 4)]
    red, green, blue = (value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def test_every_class_has_a_colour_with_enough_contrast_in_both_themes():
    rules = [re.fullmatch(r"(.+) \.(\w) \{ color: #(\w{6}); \}", line) for line in highlight_css().splitlines()]
    for scope, background in {".code": "f4f6f2", ".dark .code": "101512"}.items():
        colours = {rule[2]: rule[3] for rule in rules if rule[1] == scope}
        assert colours.keys() >= set(re.findall(r'class="(\w)"', render(f"```python\n{FUNCTION}```")))
        for colour in colours.values():
            darker, lighter = sorted(map(luminance, (colour, background)))
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5, colour
