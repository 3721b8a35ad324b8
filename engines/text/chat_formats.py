"""The ways a conversation becomes a prompt."""

import json
import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, NoReturn, Protocol

import jinja2
from jinja2.ext import Extension
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from engines.errors import CheckpointError, RequestError
from engines.protocol import Message
from engines.text.tokenizer import Tokenizer

_REASONING_TAG = re.compile(r"</?((?:\w+:)?(?:think|thinking|thought|reasoning))>")


class ChatFormat(Protocol):
    """In every format, what a message says is plain text, even if it spells a special token."""

    stop: tuple[str, ...]  # strings that end a turn
    continues: bool  # whether the reply carries on the prompt's text, instead of being a text of its own

    def encode(self, tokenizer: Tokenizer, messages: Sequence[Message]) -> list[int]: ...


class Continuation:
    """A base model's natural prompt: the last message alone."""

    stop: tuple[str, ...] = ()
    continues = True

    def encode(self, tokenizer: Tokenizer, messages: Sequence[Message]) -> list[int]:
        return tokenizer.encode_parts([messages[-1]["content"]], add_start=True)


class Transcript:
    """Lets a base model play the assistant in a script."""

    stop: tuple[str, ...] = ("\nUser:",)
    continues = False

    def encode(self, tokenizer: Tokenizer, messages: Sequence[Message]) -> list[int]:
        speakers = {"system": "", "user": "User: ", "assistant": "Assistant: "}
        lines = [speakers[message["role"]] + message["content"].strip() for message in messages]
        # No space after the colon: it belongs to the reply's first token.
        return tokenizer.encode_parts(["\n".join([*lines, "Assistant:"])], add_start=True)


class Template:
    """A model's own Jinja template, which writes any start token itself."""

    stop: tuple[str, ...] = ()
    start: Sequence[int] = ()  # what the user says every prompt starts with, whether or not the template writes it
    continues = False

    def __init__(self, source: str, name: str, variables: Mapping[str, str] | None = None) -> None:
        self.source, self.name = source, name
        self.variables: dict[str, Any] = {
            "tools": None,
            "documents": None,
            "add_generation_prompt": True,
            **(variables or {}),
        }
        try:
            self._template = _sandbox().from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise CheckpointError(
                f"The chat template in {name} has an error on line {error.lineno}: {error}"
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        """A compiled template cannot be pickled."""
        return Template, (self.source, self.name, self.variables), {"stop": self.stop, "start": self.start}

    @cached_property
    def reasoning_markers(self) -> tuple[str, str] | None:
        tags = _REASONING_TAG.findall(self.source)
        tag = "think" if "think" in tags else next(iter(tags), None)
        return (f"<{tag}>", f"</{tag}>") if tag else None

    @cached_property
    def _opening(self) -> str:
        """What opens reasoning, if the template writes it even before earlier replies. They must not repeat it."""
        turns = [{"role": role, "content": f"Qz{role}"} for role in ("user", "assistant", "user")]
        with suppress(RequestError):
            before = self.render(turns).partition("Qzassistant")[0]
            if (markers := self.reasoning_markers) and before.rstrip().endswith(markers[0]):
                return before[before.rindex(markers[0]) :]
        return ""

    def render(self, messages: Sequence[Message], **variables: Any) -> str:
        try:
            return self._template.render(messages=list(messages), **self.variables | variables)
        except Exception as error:  # the template is the model author's code, and may raise anything
            raise RequestError(f"The model's chat template refused this conversation: {error}") from error

    def encode(self, tokenizer: Tokenizer, messages: Sequence[Message]) -> list[int]:
        # Special tokens in a message cross the template disguised, and are plain text on the other side.
        secret = str(secrets.randbits(64))
        spelling = {token: text for text, token in tokenizer.special.items()}

        def disguised(message: Message) -> Message:
            def disguise(match: re.Match[str]) -> str:
                token = tokenizer.special[match[0]]
                own_marker = message["role"] == "assistant" and not tokenizer.is_hidden(token)
                return match[0] if own_marker else f"<{secret}:{token}>"

            content = message["content"].removeprefix(self._opening if message["role"] == "assistant" else "")
            return {**message, "content": tokenizer.special_pattern.sub(disguise, content)}

        text = self.render([disguised(message) for message in messages])
        parts = [
            re.sub(rf"<{secret}:(\d+)>", lambda match: spelling[int(match[1])], part) if isinstance(part, str) else part
            for part in tokenizer.parse(text)
        ]
        ids, start = tokenizer.encode_parts(parts, add_start=False), list(self.start)
        return ids if ids[: len(start)] == start else start + ids


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training, and means nothing here."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _sandbox() -> ImmutableSandboxedEnvironment:
    """The dialect that hub templates are written in."""

    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    def to_json(value: Any, **options: Any) -> str:
        return json.dumps(value, **{"ensure_ascii": False, **options})

    extensions: list[Any] = ["jinja2.ext.loopcontrols", _GenerationTag]
    sandbox = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    sandbox.globals.update(raise_exception=refuse, strftime_now=lambda pattern: datetime.now().strftime(pattern))
    sandbox.filters["tojson"] = to_json
    return sandbox
