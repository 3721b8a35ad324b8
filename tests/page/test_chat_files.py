"""Reading conversations from files, as tools write them and as people save them."""

import json

import pytest

from evaluation.user_files import UserFileError
from hosting.limits import Limits
from ui.chat.files import MAX_CHATS, read_chats

PAIRS = [
    ("system", "Be brief."),
    ("user", "猫?\n  two"),
    ("assistant", "A cat.\r\n\u2028"),
    ("user", "b"),
    ("assistant", "c"),
]
MESSAGES = [{"role": role, "content": text} for role, text in PAIRS]
SPEAKERS = {"system": "system", "user": "human", "assistant": "gpt"}
SHAREGPT = [{"from": SPEAKERS[role], "value": text} for role, text in PAIRS]
EXPECTED = ("Be brief.", [("猫?\n  two", "A cat.\r\n\u2028"), ("b", "c")])


def lines(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def read(content, **limits):
    chats = read_chats(content if isinstance(content, bytes) else content.encode(), "f.jsonl", Limits(**limits))
    return [(chat.system, [(turn.message, turn.reply.text) for turn in chat.turns]) for chat in chats]


def said(*pairs):
    return lines({"messages": [{"role": role, "content": content} for role, content in pairs]})


LAYOUTS = {
    "openai lines": (lines({"messages": MESSAGES}, {"messages": MESSAGES}), 2),
    "an indented request": (json.dumps({"model": "x", "messages": MESSAGES}, indent=2), 1),
    "bare messages": (json.dumps(MESSAGES, indent=1), 1),
    "a message a line": (lines(*MESSAGES), 1),
    "a list a line": (lines(MESSAGES, MESSAGES), 2),
    "sharegpt": (json.dumps([{"id": 1, "conversations": SHAREGPT}] * 2, indent=2), 2),
    "sharegpt lines with a system key": (lines({"system": "Be brief.", "conversations": SHAREGPT[1:]}), 1),
}
SAVINGS = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "empty rows": lambda text: ("\n \n" + text.replace("\n", "\n\n")).encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_the_same_however_it_was_saved(layout, saving):
    text, count = LAYOUTS[layout]
    assert read(SAVINGS[saving](text)) == [EXPECTED] * count


def test_irregular_turns_keep_all_their_text():
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    text = said(("developer", "s"), ("assistant", "Hi"), ("user", parts), ("User", "c"))
    assert read(text) == [("s", [("", "Hi"), ("ab\n\nc", "")])]
    assert next(read_chats(text.encode(), "f", Limits())).joined_messages == 1


def test_brackets_within_messages_do_not_count_as_parts():
    text = '"[{\\' * 100_000
    assert read(said(("user", text))) == [("", [(text, "")])]


def detailed(**details):
    return lines({"messages": MESSAGES, "terrarium": {"version": 1, **details}})


GOOD = said(("user", "a"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (GOOD + GOOD.replace("}]}", "},]}") + GOOD, "line 2: not valid JSON .a stray comma"),
        (GOOD + GOOD.replace("\n", ",\n") + GOOD, "line 2: not valid JSON .a stray comma"),
        (GOOD[:-4] + "\n" + GOOD, "line 1: not valid JSON"),
        ("\nMy chats\n" + GOOD, "line 2: “My chats” is not JSON. If it is a title, remove it"),
        ("# Ferns\n\n## User\n\nhi", "Import takes OpenAI messages or ShareGPT"),
        (" \n", "is empty"),
        ("[]", "holds no conversations"),
        (b"PK\x03\x04", "ZIP archive"),
        (GOOD + '{"prompt": "a"}', 'line 2: there is no list of "messages"'),
        ('[{"conversations": ["hi"]}]', "entry 1, message 1: a message needs"),
        (said(("user", "a"), ("tool", "b")), "line 1, message 2: the role “tool”"),
        (said(("user", [{"type": "image_url"}])), "only text can be imported"),
        (said(("user", None)), '"content" is missing or is not text'),
        (said(("user", "a"), ("system", "b")), "only come before the first turn"),
        (said(("system", "a")), "no user or assistant message"),
        (lines({"messages": [{"role": "assistant", "tool_calls": [{}]}]}), "tool calls"),
        (lines({"messages": MESSAGES, "terrarium": {"version": 2}}), "from a newer release"),
        (GOOD * (MAX_CHATS + 1), "501 conversations, and the limit is 500"),
        (said(("system", "s" * 20_001), ("user", "a")), "line 1: This system prompt has 20,001 characters"),
        (said(("user", "a" * 1_000_001)), "line 1: .* limit of 1,000,000 characters"),
        (said(*[("user", "a"), ("assistant", "b")] * 2501), "line 1: it has 2,501 turns, and the limit is 2,500"),
        ("[" + "[]," * 600_000 + "[]]", "more than 150,000 lines, objects and lists"),
        (detailed(setup={str(number): 1 for number in range(51)}), "details are damaged"),
        (
            detailed(replies=[{"model": "", "model_name": "", "sampling": {"a": [[]] * 20_000}}] * 2),
            "too large to open",
        ),
        (" " * 2_000_001, "over the limit of 2,000,000 bytes"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_fault_is_named_with_its_place(content, cause):
    with pytest.raises(UserFileError, match=cause):
        read(content)
