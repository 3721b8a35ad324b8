"""A turn as `static/transcript.js` shows it: the record, the reply's HTML, and the lines under the reply."""

import math
from collections import defaultdict
from collections.abc import Iterator
from html import escape
from typing import Any, TypedDict

from engines import Progress
from hosting.conversation import Reply, Statistics, Turn
from hosting.offload import offload
from ui.kit.markup import Budget, GrowingMarkdown, exact_block
from ui.kit.status import progress_html, working_html
from ui.kit.turns import TurnRunner

MOST_REASONINGS = 16  # in one reply; later markers are ordinary text


class Drawing(TypedDict):
    blocks: list[str]  # separate, so that only those that changed are sent and redrawn
    notices: str
    statistics: str


class ShownTurn(Drawing):
    record: dict[str, Any]


class TurnView:
    """Renders one turn, again and again as its reply grows."""

    def __init__(self, budget: Budget | None = None) -> None:
        """Views that share a `budget` share its steps for Markdown."""
        budget = budget or Budget(math.inf)
        self._sections: defaultdict[int, GrowingMarkdown] = defaultdict(lambda: GrowingMarkdown(budget))

    async def render_live(self, runner: TurnRunner) -> ShownTurn:
        turn, progress = runner.turn.model_copy(deep=True), runner.progress  # the reply grows while a thread renders it
        return await offload(lambda: self.render(turn, progress, runner.token_limit), len(turn.reply.text))

    def render(self, turn: Turn, progress: Progress | None = None, token_limit: int | None = None) -> ShownTurn:
        return {"record": turn.model_dump(mode="json"), **self.draw(turn.reply, progress, token_limit)}

    def draw(self, reply: Reply, progress: Progress | None = None, token_limit: int | None = None) -> Drawing:
        """The script adds the reply's ending and error, which a lost connection can also bring about."""
        return {
            "blocks": list(self._blocks(reply)),
            "notices": "".join(_notices(reply, progress, token_limit)),
            "statistics": "".join(f"<li>{escape(fact)}</li>" for fact in _facts(reply)),
        }

    def _blocks(self, reply: Reply) -> Iterator[str]:
        for index, (role, text) in enumerate(split_reasoning(reply.text, reply.reasoning_markers)):
            if reply.kind == "base":
                blocks = [exact_block(text)] if text else []
            else:
                blocks = self._sections[index].render(text, growing=not reply.ending and reply.text.endswith(text))
            if role == "answer":
                yield from blocks
            elif role == "reasoning":
                yield f'<details class="reasoning"><summary>Reasoning</summary>{"".join(blocks)}</details>'
            else:
                title = "Reasoning (unfinished)" if reply.ending else "Reasoning…"
                yield f'<details class="reasoning" open><summary>{title}</summary>{"".join(blocks)}</details>'


def split_reasoning(text: str, markers: tuple[str, str] | None) -> Iterator[tuple[str, str]]:
    """Yield ("answer" | "reasoning" | "unclosed", text). A closing marker with no opening one is ordinary text."""
    for _ in range(MOST_REASONINGS):
        if not (markers and all(markers) and markers[0] in text):
            break
        answer, _, text = text.partition(markers[0])
        reasoning, closed, text = text.partition(markers[1])
        yield "answer", answer
        yield "reasoning" if closed else "unclosed", reasoning
    yield "answer", text


def _notices(reply: Reply, progress: Progress | None, token_limit: int | None) -> Iterator[str]:
    if reply.ending is None and (progress or not reply.text):
        yield progress_html(progress) if progress else working_html("Reading the conversation")
    if left_out := _left_out(reply.statistics):
        yield f'<p class="note">{left_out}</p>'
    context = reply.statistics.context_length
    if 0 < context < reply.statistics.prompt_tokens + reply.statistics.reply_tokens - 1:  # the last is never read
        slid = f"This reply ran past the context, so the model saw only the last {context:,} tokens at a time."
        yield f'<p class="note">{slid}</p>'
    if token_limit and reply.ending == "token_limit":
        yield f'<p class="note">This server ends a reply after {_count(token_limit, "token")}.</p>'
    if reply.ending and not (reply.text or reply.error):
        yield '<p class="note">The model wrote nothing, so later replies will not see this turn.</p>'


def _left_out(statistics: Statistics) -> str:
    parts = []
    if count := statistics.dropped_messages:
        parts.append("the oldest message" if count == 1 else f"the {count:,} oldest messages")
    if count := statistics.dropped_characters:
        parts.append(f"the first {_count(count, 'character')} of your message")
    if not parts:
        return ""
    return f"Left out to fit the {statistics.context_length:,}-token context: {' and '.join(parts)}."


def _facts(reply: Reply) -> Iterator[str]:
    statistics = reply.statistics
    if statistics.reply_tokens:
        yield _count(statistics.reply_tokens, "token")
    if (rate := statistics.tokens_per_second) is not None:
        yield f"{rate:,.{0 if rate >= 10 else 1}f} tokens/s"
    if (wait := statistics.first_token_seconds) is not None:
        yield f"{wait:.2f} s to first token"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
