"""Rendering, without a browser."""

import html
import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hosting.conversation import Reply, Turn
from ui.kit import markup
from ui.kit.markup import Budget, GrowingMarkdown
from ui.kit.turn_view import MOST_REASONINGS, TurnView, split_reasoning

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
    return "".join(GrowingMarkdown(Budget(math.inf)).render(text))


def shown(text):
    return html.unescape(re.sub("<[^>]*>", "", render(text)))


CODE = [
    *(
        r"C:\temp\*.txt",
        r"C:\_build\#1",
        r"\*not\*",
        r"a\|b",
        r"\`a\`",
        r"\\host\share",
        r"dir\*.*",
        "/* a */",
        "/*a*/",
    ),
    *("/** a */", "*.py", "*.*", "(*.c,*.h)", '"*.py"', "src/**/*.ts", "**/build/**", "**/*.js", "'*'", '"*"', "x;"),
    *("char *a, *b", "char *a,*b", "int **p", "*p = (T*) q", "(void*)p", "a * b", "a*b", "x *= 2", "2**-1", "α*β*γ"),
    *("*args, **kwargs", "f(*args,**kwargs)", "COUNT(*)", "^.*a.*$", "[a-z]*[0-9]*", "****1234", "*/5", "a~~b~~c"),
]


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4 and (a+b)*(c+d)*2 and x**2 + y**2",
        "__init__ and _private_",
        r"\(x\) in C:\Users\\me",
        "&lt; &amp; &#42; <unk> <http://example.invalid>",
        "[note]: somewhere",
        "$3 and $$5$$",
        "/* a */ x; /* b */",
        "*.py and test*",
        "char *a; char* b",
        "**kwargs or x*",
        "* * * * * backup",
        "* * * * *",
        ">>> 1 + 1",
        ">= 5",
    ],
)
def test_text_that_markdown_would_alter_is_kept(text):
    assert html.unescape(render(text)) == f"<p>{text}</p>\n"


def test_no_two_pieces_of_code_pair_their_marks():
    texts = (f"see {first} and {second}" for first in CODE for second in CODE)
    assert [text for text in texts if shown(text).strip() != text] == []


@given(st.lists(st.sampled_from([*CODE, "**bold**", "*slanted*"]), min_size=1, max_size=8))
def test_emphasis_among_code_loses_only_its_own_marks(pieces):
    assert shown(" ".join(pieces)).strip() == re.sub(r"\*+(bold|slanted)\*+", r"\1", " ".join(pieces))


@settings(max_examples=300)
@given(st.sampled_from(["", "a|b\n-|-\n", "> |a|\n> |-|\n> "]), texts)
def test_every_letter_and_backslash_is_shown_in_order(start, text):
    def kept(text):
        return re.findall(r"[a-z]|\\(?!\|)", text.replace("Copy code", ""))

    text = start + text.replace("\\", "\\z")  # a table's bar may be escaped
    assert kept(shown(text)) == kept(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**Bold**: *it*, (*so*) ~~no~~", "<b>Bold</b>: <i>it</i>, (<i>so</i>) <s>no</s>"),
        ("***both*** **a *b*** *a **b** c*", "<i><b>both</b></i> <b>a <i>b</i></b> <i>a <b>b</b> c</i>"),
        ("**yes**/**no** “*a*”—*b* *(c)* *1) d*", "<b>yes</b>/<b>no</b> “<i>a</i>”—<i>b</i> <i>(c)</i> <i>1) d</i>"),
        (
            "**Note:** **.env** **/api** **src/** **`a*`**",
            "<b>Note:</b> <b>.env</b> <b>/api</b> <b>src/</b> <b><code>a*</code></b>",
        ),
        ("*Oh,* *[sic]* *a*/*b* **c**/d", "<i>Oh,</i> <i>[sic]</i> <i>a</i>/<i>b</i> <b>c</b>/d"),
        ("这是**重点**和*斜体*。", "这是<b>重点</b>和<i>斜体</i>。"),
        ("**2*3** *$5* **f(x)**(1)", "<b>2*3</b> <i>$5</i> <b>f(x)</b>(1)"),
    ],
)
def test_ordinary_emphasis(text, expected):
    assert render(text).replace("strong>", "b>").replace("em>", "i>") == f"<p>{expected}</p>\n"


@pytest.mark.parametrize(
    ("row", "cells"),
    [
        (r"| 1 \| 2 | `3\|4` |", ["1 | 2", "<code>3|4</code>"]),
        ("| 1 | 2 | *3* |", ["1", "2 | <em>3</em>"]),
        ("| `a || b` | or |", ["<code>a || b</code>", "or"]),
        ("`a|b|c`", ["<code>a|b|c</code>", ""]),
    ],
)
def test_a_row_keeps_all_its_cells(row, cells):
    assert re.findall("<td>(.*)</td>", render(f"| a | b |\n|---|---|\n{row}")) == cells


def test_the_models_own_numbering():
    assert re.findall(r'value="(\d+)"', render("1. a\n1. b\n7. c")) == ["1", "1", "7"]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(texts)
def test_a_growing_text_renders_as_it_would_at_once(text):
    growing = GrowingMarkdown(Budget(math.inf))
    for length in range(len(text) + 1):
        assert growing.render(text[:length]) == GrowingMarkdown(Budget(math.inf)).render(text[:length])


@settings(max_examples=300, deadline=None, derandomize=True)
@given(texts)
def test_only_inert_elements_come_out(text):
    inert = "p br em strong s code pre figure figcaption span button ul ol li blockquote hr table thead tbody tr th td"
    assert set(re.findall(r"<(\w+)", render(text))) <= {*inert.split(), *(f"h{level}" for level in range(1, 7))}


def test_settled_blocks_are_not_parsed_again(monkeypatch):
    parsed, parse = [], markup._blocks
    monkeypatch.setattr(markup, "_blocks", lambda text, *rest: parsed.append(len(text)) or parse(text, *rest))
    growing, paragraph = GrowingMarkdown(Budget(math.inf)), "Some words.\n\n"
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


def test_markers_past_the_limit_stay_in_the_answer():
    parts = list(split_reasoning("[a]" * 1000, ("[", "]")))
    assert len(parts) == 2 * MOST_REASONINGS + 1
    assert parts[-1] == ("answer", "[a]" * (1000 - MOST_REASONINGS))


COSTLY = {
    "a wide table of short rows": "|a" * 250 + "\n" + "|-" * 250 + "\n" + "a\n" * 250,
    "quotes that each scan the rest": "> # a\nb\n" * 3000,
    "a few quotes that each scan a long one": "> # a\nb\n" * 50 + "> c\n" * 2000,
    "lazy lines in a deep quote": ">" * 25 + "a\n" + "b\n" * 500,
    "quotes deeper than the parser goes": ">" * 150 + " lost",
    "lists deeper than the parser goes": "1. " * 80 + "lost",
    "a very long paragraph": "*a " * 30_000,
}


@pytest.mark.parametrize("name", COSTLY)
def test_costly_markdown_is_given_up_early_and_shown_exactly(name):
    text, budget = COSTLY[name], Budget(10**9)
    assert GrowingMarkdown(budget).render(text) == [f'<div class="exact">{html.escape(text)}</div>']
    assert 10**9 - budget.steps <= (markup.STEPS_PER_CHARACTER + 1) * len(text)


@pytest.mark.parametrize(
    "text", ["|a" * 12 + "\n" + "|:-:" * 12 + "\n" + ("|1" * 12 + "\n") * 100, "- a\n  - b\n" * 300, "> > a\nb\n" * 300]
)
def test_dense_but_ordinary_markdown_is_rendered(text):
    assert render(text).startswith(("<table>", "<ul>", "<blockquote>"))


def test_texts_that_share_a_budget_are_exact_once_it_is_spent():
    budget = Budget(100)
    first, *_, last = (GrowingMarkdown(budget).render("*a*") for _ in range(100))
    assert (first, last) == (["<p><em>a</em></p>\n"], ['<div class="exact">*a*</div>'])


def test_parsing_a_growing_list_costs_in_step_with_its_length(monkeypatch):
    monkeypatch.setattr(markup, "_REPEATED_STEPS", 10)
    text, budget = "- an item\n" * 200, Budget(10**9)
    growing = GrowingMarkdown(budget)
    for length in range(len(text)):
        growing.render(text[:length], growing=True)
    assert 10**9 - budget.steps < 15 * len(text)
    assert "".join(growing.render(text)) == render(text)


def test_closed_reasoning_is_whole_while_the_answer_grows():
    view, reasoning = TurnView(), "[" + "- an item\n" * 300
    for text in (reasoning, reasoning + "- end]a"):
        reply = Reply(model="", model_name="", text=text, reasoning_markers=("[", "]"))
        blocks = view.render(Turn(message="", reply=reply))["blocks"]
    assert "<li>end</li>" in blocks[0]


def test_the_start_of_a_marker_goes_once_the_marker_is_whole():
    view = TurnView()
    for text in ("<", "<think>a"):
        reply = Reply(model="", model_name="", text=text, reasoning_markers=("<think>", "</think>"))
        blocks = view.render(Turn(message="", reply=reply))["blocks"]
    assert [block[:8] for block in blocks] == ["<details"]
