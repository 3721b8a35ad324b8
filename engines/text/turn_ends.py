"""Finds where a reply ends, from what a chat template writes after an assistant's message."""

from collections.abc import Iterator
from contextlib import suppress

from engines.errors import RequestError
from engines.text.chat_formats import Template
from engines.text.tokenizer import Tokenizer

_ASKED, _THOUGHT, _SAID, _NEXT = "Qzasked", "Qzthought", "Qzsaid", "Qznext"
_SHORTEST_TEXT = 4  # less, such as a quote or a code fence, is common inside replies


def turn_ends(template: Template, tokenizer: Tokenizer) -> tuple[list[int], tuple[str, ...]]:
    """The tokens and the texts that end a turn. Many templates end the last turn and an earlier one differently."""
    question, reply = {"role": "user", "content": _ASKED}, {"role": "assistant", "content": _SAID}
    last = _render(template, question, reply).partition(_SAID)[2]
    earlier = _render(template, question, reply, {"role": "user", "content": _NEXT}).partition(_SAID)[2]
    # What closes the reasoning cannot end the reply, though gpt-oss closes earlier turns with the same token.
    reasoned = _render(template, question, reply | {"thinking": _THOUGHT, "reasoning_content": _THOUGHT})
    inside = tokenizer.parse(reasoned.partition(_THOUGHT)[2].rpartition(_SAID)[0])
    ends = [next(_ends_in(gap, tokenizer), None) for gap in (last, earlier.partition(_NEXT)[0])]
    ends = [end for end in dict.fromkeys(ends) if end not in inside]
    return [end for end in ends if isinstance(end, int)], tuple(end for end in ends if isinstance(end, str))


def drops_messages(template: Template) -> bool:
    """Some templates for pictures and text expect a list of parts, and write nothing for plain text."""
    text = _render(template, {"role": "user", "content": _ASKED})
    return bool(text) and _ASKED.lower() not in text.lower()


def _render(template: Template, *messages: dict[str, str]) -> str:
    with suppress(RequestError):
        return template.render(messages, add_generation_prompt=False)
    return ""


def _ends_in(gap: str, tokenizer: Tokenizer) -> Iterator[int | str]:
    for part in tokenizer.parse(gap):
        if isinstance(part, int):
            yield part
        elif (text := part.strip()).startswith(("<", "[")) and (token := tokenizer.token_id(text)) is not None:
            yield token  # an added token that is not marked as special
        elif len(text) >= _SHORTEST_TEXT:
            yield "\n" * ("\n" in part.partition(text)[0]) + text  # "User:" ends a reply only where it starts a line
