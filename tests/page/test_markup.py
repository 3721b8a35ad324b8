"""Rendering, without a browser."""

import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ui.kit import markup
from ui.kit.markup import GrowingMarkdown
from ui.kit.turn_view import split_reasoning

PIECES = [
    *(
        "\n",
        "\n",
        "\n\n",
        "\r\n",
        "\r",
        " ",
        "    ",
        "\t",
        "a",
        "b c",
        "2",
        ".",
        "1. ",
        "- ",
        "-",
        "> ",
        "# ",
        "#",
        "*",
    ),
    *("**", "_", "`", "```", "~~~", "|", "a | b\n", "-|-", "---", "\\", "<img src=x>", "<", "&", '"', "![a](b)", "\0"),
]
texts = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)


def render(text):
    return "".join(GrowingMarkdown().render(text))


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4 and (a+b)*(c+d)*2 and x**2 + y**2",
        "__init__ and _private_",
        r"\(x\) in C:\Users\\me",
        "&lt; &amp; &#42; <unk> <http://example.invalid>",
        "[note]: somewhere",
        "$3 and $$5$$",
    ],
)
def test_text_that_markdown_would_alter_is_kept(text):
    assert html.unescape(render(text)) == f"<p>{text}</p>\n"


def test_emphasis_and_the_models_own_numbering():
    assert render("**Bold**: *it* \\*not\\*") == "<p><strong>Bold</strong>: <em>it</em> *not*</p>\n"
    assert re.findall(r'value="(\d+)"', render("1. a\n1. b\n7. c")) == ["1", "1", "7"]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(texts)
def test_a_growing_text_renders_as_it_would_at_once(text):
    growing = GrowingMarkdown()
    for length in range(len(text) + 1):
        assert growing.render(text[:length]) == GrowingMarkdown().render(text[:length])


@settings(max_examples=300, deadline=None, derandomize=True)
@given(texts)
def test_only_inert_elements_come_out(text):
    inert = "p br em strong s code pre figure figcaption span button ul ol li blockquote hr table thead tbody tr th td"
    assert set(re.findall(r"<(\w+)", render(text))) <= {*inert.split(), *(f"h{level}" for level in range(1, 7))}


def test_settled_blocks_are_not_parsed_again(monkeypatch):
    parsed, parse = [], markup._blocks
    monkeypatch.setattr(markup, "_blocks", lambda text: parsed.append(len(text)) or parse(text))
    growing, paragraph = GrowingMarkdown(), "Some words.\n\n"
    for count in range(200):
        growing.render(paragraph * count)
    assert max(parsed) <= 3 * len(paragraph)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("a[b]c[d", [("answer", "a"), ("reasoning", "b"), ("answer", "c"), ("unclosed", "d")]),
        ("a]b", [("answer", "a]b")]),
        ("[a[b]", [("reasoning", "a[b")]),
    ],
)
def test_reasoning_is_split_at_its_markers(text, parts):
    assert [part for part in split_reasoning(text, ("[", "]")) if part[1]] == parts
