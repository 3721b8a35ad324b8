"""Importing ChatGPT's and Open WebUI's exports, with their branches."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evaluation.user_files import UserFileError
from hosting.limits import Limits
from tests.page.test_chat_files import SAVINGS
from ui.chat.files import MAX_CHATS, read_chats
from ui.chat.trees import DEEPEST

START = 1_700_000_000


def said(role, text="", /, *, kind="text", recipient="all", metadata=None, **content):
    """One of ChatGPT's messages."""
    content = {"content_type": kind, **(content or {"parts": [text]})}
    return {"author": {"role": role}, "content": content, "metadata": metadata or {}, "recipient": recipient}


def role_of(key):
    return "user" if key.startswith("q") else "assistant"


def chatgpt(parents, current=None, **messages):
    """`parents` is in order of creation. A message says its own id, and is the user's if that starts with q."""
    mapping = {"root": {"message": None, "parent": None}}
    for time, (key, parent) in enumerate(parents.items(), START):
        message = messages.get(key) or said(role_of(key), key)
        mapping[key] = {"message": message | {"create_time": time}, "parent": parent or "root"}
    return {"title": "Ferns", "update_time": START + 0.25, "mapping": mapping, "current_node": current}


def open_webui(parents, current=None, **messages):
    history = {
        key: {"role": role_of(key), "content": key, "parentId": parent, "timestamp": time} | messages.get(key, {})
        for time, (key, parent) in enumerate(parents.items(), START)
    }
    chat = {"title": "Ferns", "models": ["small"], "history": {"messages": history, "currentId": current}}
    return {"title": "Ferns", "updated_at": START + 0.25, "chat": chat}


def chain(*keys):
    return dict(zip(keys, (None, *keys), strict=False))


def read(*records, **options):
    return list(read_chats(json.dumps(records).encode(), "f.json", Limits(), **options))


def stored(chat):
    return json.loads(chat.model_dump_json(include={"title", "setup", "turns", "updated"}))


def outline(turns):
    """A turn is "message>reply", or a dictionary of that and its versions."""
    shown = []
    for turn in turns:
        text = f"{turn['message']}>{turn['reply']['text']}"
        versions = {key: list(map(outline, turn[key])) for key in turn.keys() - {"message", "reply"}}
        shown.append({"turn": text, **versions} if versions else text)
    return shown


def outline_of(record):
    [chat] = read(record)
    return outline(stored(chat)["turns"])


both = pytest.mark.parametrize("export", [chatgpt, open_webui])
TREE = chain("q1", "a1", "q2", "a2") | {"a3": "q2", "q3": None, "a4": "q3", "a5": "q1", "q4": "a4", "a6": "q4"}


@both
def test_edits_and_retries_are_versions_in_order_of_creation(export):
    earlier = ["q1>a1", {"turn": "q2>a3", "earlier": [["q2>a2"]]}]
    assert outline_of(export(TREE, "a6")) == [{"turn": "q3>a4", "earlier": [earlier], "later": [["q1>a5"]]}, "q4>a6"]
    assert outline_of(export(TREE, "a2")) == [
        {"turn": "q1>a1", "later": [["q3>a4", "q4>a6"], ["q1>a5"]]},
        {"turn": "q2>a2", "later": [["q2>a3"]]},
    ]


@both
@pytest.mark.parametrize(("current", "same_as"), [(None, "a6"), ("gone", "a6"), ("q2", "a3")])
def test_without_a_last_message_that_is_current_the_newest_is_shown(export, current, same_as):
    assert outline_of(export(TREE, current)) == outline_of(export(TREE, same_as))


def test_without_times_the_list_of_children_gives_the_order():
    untimed = {"timestamp": None}
    record = open_webui({"q": None, "a2": "q", "a1": "q"}, q={"childrenIds": ["a1", "a2"]}, a1=untimed, a2=untimed)
    assert outline_of(record) == [{"turn": "q>a2", "earlier": [["q>a1"]]}]


@both
def test_irregular_trees_keep_their_text(export):
    assert outline_of(export(chain("a0", "q1", "q2", "a1", "a2", "q3"))) == [">a0", "q1\n\nq2>a1\n\na2", "q3>"]
    assert outline_of(export({"q1": None, "q2": "gone"}, "q1")) == [{"turn": "q1>", "later": [["q2>"]]}]


@both
@pytest.mark.parametrize("saving", SAVINGS)
def test_an_export_reads_the_same_however_it_was_saved(export, saving):
    [chat] = read_chats(SAVINGS[saving](json.dumps(export(TREE), indent=2)), "f.json", Limits())
    assert stored(chat) == stored(*read(export(TREE)))
    assert (chat.title, chat.updated) == ("Ferns", START * 1000 + 250)


@both
def test_a_role_may_be_in_any_letter_case(export):
    record = export(TREE, "a2")
    assert outline_of(json.loads(json.dumps(record).replace('"user"', '"User "'))) == outline_of(record)


def test_what_chatgpt_stores_besides_text():
    hidden, cited = {"is_visually_hidden_from_conversation": True}, "\ue200cite\ue202turn0search1\ue201"
    own = {"user_context_message_data": {"about_user_message": "I grow ferns.", "about_model_message": "Be brief."}}
    image = {"content_type": "image_asset_pointer"}
    messages = {
        "hidden": said("system", "Not shown.", metadata=hidden),
        "own": said("user", kind="user_editable_context", user_instructions="Wrapped.", metadata=hidden | own),
        "q1": said("user", kind="multimodal_text", parts=[image, "What?"], metadata={"attachments": [{}]}),
        "memory": said("assistant", kind="model_editable_context", model_set_context=""),
        "thought": said("assistant", kind="thoughts", thoughts=[{"summary": "Looking", "content": "Fronds."}]),
        "call": said("assistant", kind="code", text="search()", recipient="web"),
        "result": said("tool", kind="tether_browsing_display", result="Pages"),
        "more": said("assistant", kind="thoughts", thoughts=[{"content": "Spores."}]),
        "recap": said("assistant", kind="reasoning_recap", content="Thought for 2 seconds"),
        "a1": said(
            "assistant",
            f'A \ue200entity\ue202["plant","fern",0]\ue201. {cited}{cited}',
            metadata={"model_slug": "o3", "content_references": [{"matched_text": cited, "alt": "(Flora)"}]},
        ),
        "q2": said("user", kind="multimodal_text", parts=[{"content_type": "audio_transcription", "text": "Draw"}]),
        "drawn": said("tool", kind="multimodal_text", parts=[image]),
        "q3": said("user", "Cut \ud83d, whole 🌿, \\ud83d"),
        "a3": said("assistant", kind="code", language="python", text="a = '```'"),
    }
    [chat] = read(chatgpt(chain(*messages), "a3", **messages))
    assert outline(stored(chat)["turns"]) == [
        "What?><think>Fronds.\n\nSpores.</think>\n\nA fern. (Flora)",
        "Draw>",
        "Cut \ufffd, whole 🌿, \\ud83d>````python\na = '```'\n````",
    ]
    assert chat.setup == {"system": "I grow ferns.\n\nBe brief."}
    assert (chat.left_out, chat.turns[0].reply.model_name) == (4, "o3")


def test_replies_that_part_after_a_hidden_message_or_a_tool_are_versions():
    parents = {"q": None, "s": "q", "a1": "s", "t": "q", "a2": "t", "a3": "t"}
    record = chatgpt(parents, "a2", s=said("system"), t=said("tool", "Pages"))
    assert outline_of(record) == [{"turn": "q>a2", "earlier": [["q>a1"]], "later": [["q>a3"]]}]


THOUGHT = (
    '<details type="reasoning" done="true" duration="2">\n<summary>Thought for 2 seconds</summary>\n{}\n</details>\n'
)
CALL = '<details type="tool_calls" done="true" arguments="&quot;&quot;">\n<summary>Done</summary>\n</details>\n'
OUTPUT = [
    {"type": "reasoning", "summary": [], "content": [{"type": "output_text", "text": "a < b\n\nc"}]},
    {"type": "function_call", "name": "look"},
    {"type": "message", "content": [{"type": "output_text", "text": "Yes &lt;."}]},
]


@pytest.mark.parametrize(
    "reply",
    [
        {"content": THOUGHT.format("> a < b\n> \n> c") + CALL + "Yes &lt;."},
        {"content": THOUGHT.format("&gt; a &lt; b\n&gt; \n&gt; c") + CALL + "Yes &lt;.", "output": OUTPUT[:1]},
        {"content": "", "output": OUTPUT},
    ],
)
def test_open_webuis_reasoning_and_tools_in_each_of_their_forms(reply):
    [chat] = read(open_webui(chain("q", "a"), q={"files": [{"type": "image"}]}, a=reply))
    assert (chat.turns[0].reply.text, chat.left_out) == ("<think>a < b\n\nc</think>\n\nYes &lt;.", 2)


def test_open_webuis_older_shapes():
    record = open_webui(chain("q", "a"))["chat"]
    listed = {"chat": {"messages": list(record["history"]["messages"].values()), "params": {"system": "Be brief."}}}
    chats = read(record | {"system": "Be brief."}, listed)
    assert [(chat.system, outline(stored(chat)["turns"])) for chat in chats] == [("Be brief.", ["q>a"])] * 2
    assert [(chat.turns[0].reply.model_name, chat.updated) for chat in chats] == [
        ("small", (START + 1) * 1000),
        ("Imported", (START + 1) * 1000),
    ]


@both
def test_empty_conversations_are_passed_over(export):
    assert len(read(export({}), export(TREE), {"chat": {}})) == 1
    assert read(export({}), skipped=[]) == []
    with pytest.raises(UserFileError, match="only empty ones"):
        read(export({}))


def nested(depth):
    """Each turn was retried, and the chat went on from the first reply."""
    parents = chain(*(f"{role}{level}" for level in range(depth) for role in "qa"))
    return parents | {f"b{level}": f"q{level}" for level in range(depth)}


@both
def test_the_deepest_versions_and_the_longest_chat_can_be_stored(export):
    assert json.dumps(outline_of(export(nested(DEEPEST), "b0"))).count("earlier") == DEEPEST
    assert len(outline_of(export(chain(*(f"{role}{turn}" for turn in range(2500) for role in "qa"))))) == 2500


def retried(times, message="q"):
    return open_webui({"q": None} | {f"a{count}": "q" for count in range(times)}, q={"content": message})


FAULTS = {
    "follow each other in a circle": lambda: chatgpt({"q1": None, "q2": "a2", "a2": "q2"}, "a2"),
    "in a circle": lambda: open_webui({"q": "q"}),
    "nested more than 50 deep": lambda: chatgpt(nested(1200), "b0"),
    "“mapping” has the wrong type": lambda: {"title": "Ferns", "mapping": []},
    "“mapping.q.message.author” is missing": lambda: chatgpt({"q": None}, q={"content": {}}),
    "“chat.history.messages.q.parentId” has the wrong type": lambda: open_webui({"q": ["a"]}),
    "“chat.history.messages.q.content” has the wrong type": lambda: open_webui({"q": None}, q={"content": [1]}),
    "limit of 2,500 turns": lambda: retried(2501),
    "limit of 1,000,000 characters": lambda: retried(2000, "q" * 900_000),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_is_named_with_its_conversation(cause):
    with pytest.raises(UserFileError, match=f"f.json, entry 42 .“Ferns”.: .*{cause}"):
        read(chatgpt(TREE), FAULTS[cause](), first=41)


def test_versions_cannot_multiply_a_file_without_bound():
    with pytest.raises(UserFileError, match="too large to import"):
        read(*[retried(40, "q" * 20_000)] * 30)


def test_a_zip_of_any_size_is_explained():
    with pytest.raises(UserFileError, match=r"unzip it and choose conversations\.json"):
        list(read_chats(b"PK\x03\x04" + bytes(3_000_000), "export.zip", Limits()))


@both
def test_a_full_batch_of_short_messages_is_within_the_limit_on_parts(export):
    record = export(chain(*(f"{role}{turn}" for turn in range(25) for role in "qa")))
    count = min(MAX_CHATS, Limits().upload_bytes // (len(json.dumps(record)) + 2))
    assert len(read(*[record] * count)) == count


@st.composite
def trees(draw):
    parents = {}
    for index in range(draw(st.integers(1, 12))):
        parents[f"{draw(st.sampled_from('qa'))}{index}"] = draw(st.sampled_from([None, *parents]))
    return parents


def paths(turns, before=()):
    """The messages along the shown branch, and then along every other."""
    others = []
    for turn in turns:
        for version in turn.get("earlier", []) + turn.get("later", []):
            assert version[0].keys() == {"message", "reply"}
            others += paths(version, before)
        before = (*before, *turn["message"].split(), *turn["reply"]["text"].split())
    return [before, *others]


@both
@given(trees(), st.data())
def test_the_branches_are_the_paths_of_the_tree(export, parents, data):
    def path_to(key):
        return (*path_to(parents[key]), key) if key else ()

    leaves = [key for key in parents if key not in parents.values()]
    current = data.draw(st.sampled_from(leaves))
    found = paths(stored(*read(export(parents, current)))["turns"])
    assert found[0] == path_to(current)
    assert sorted(found) == sorted(map(path_to, leaves))


@both
@settings(max_examples=150)
@given(st.data(), st.sampled_from([None, True, -1, 1e400, 10**30, "", "q1", "root", [], [None], [[]], {}, {"a": 1}]))
def test_any_value_anywhere_gives_a_chat_or_a_refusal(export, data, value):
    record = holder = export(TREE, "a2")
    while isinstance(inner := holder[key := data.draw(st.sampled_from(list(holder)))], dict) and inner:
        if not data.draw(st.integers(0, 4)):
            break
        holder = inner
    holder[key] = value
    with contextlib.suppress(UserFileError):
        list(map(stored, read(record)))
