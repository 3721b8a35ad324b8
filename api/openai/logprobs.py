"""Log-probabilities in OpenAI's two layouts."""

import codecs
from collections.abc import Iterable, Sequence

from api.streams import Json
from engines import Engine, TokenLogprob

_LOWEST = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


def _spelling(data: bytes) -> str:
    """Part of a character is written as OpenAI does, so that two such tokens never look alike."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


def is_control(engine: Engine, token_id: int) -> bool:
    return not engine.decode([token_id, token_id])  # twice, since a lone space may be dropped from a text's start


class ChatLogprobs:
    """Follows one reply. Control tokens are left out, so the entries' bytes join to its text and any stop string."""

    def __init__(self, engine: Engine, *, starts_text: bool) -> None:
        self._engine, self._first = engine, starts_text

    def describe(self, tokens: Iterable[TokenLogprob]) -> Json:
        content = []
        for token in tokens:
            if not is_control(self._engine, token.token_id):
                others = [self._entry(*alternative) for alternative in token.alternatives]
                content.append({**self._entry(token.token_id, token.logprob), "top_logprobs": others})
                self._first = False
        return {"content": content, "refusal": None}

    def _entry(self, token_id: int, logprob: float) -> Json:
        data = self._engine.token_bytes(token_id, first=self._first)
        return {"token": _spelling(data), "logprob": max(logprob, _LOWEST), "bytes": list(data)}


class CompletionLogprobs:
    """Follows one choice. Every token has an entry. Offsets count characters from the start of the prompt."""

    def __init__(self, engine: Engine, prompt_ids: Sequence[int], prompt_text: str) -> None:
        self._engine, self._prompt_ids, self._prompt_text = engine, prompt_ids, prompt_text
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._offset = len(prompt_text)

    def describe(self, reply: Iterable[TokenLogprob], echoed: Sequence[TokenLogprob] | None = None) -> Json:
        """`echoed` scores the prompt's tokens after the first, and comes before the reply's."""
        table: Json = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        if echoed is not None:
            self._add_prompt(table, echoed)
        for token in reply:
            data = self._add(table, token.token_id, token, self._offset)
            if not is_control(self._engine, token.token_id):
                self._offset += len(self._decoder.decode(data))
        return table

    def _add_prompt(self, table: Json, scores: Sequence[TokenLogprob]) -> None:
        offset, first = 0, True
        for token_id, score in zip(self._prompt_ids, [None, *scores], strict=True):
            piece = self._decoder.decode(self._add(table, token_id, score, offset, first=first))
            control = is_control(self._engine, token_id)
            if not control or self._prompt_text.startswith(piece, offset):  # an added start token takes no room
                offset = min(offset + len(piece), len(self._prompt_text))
            first = first and control

    def _add(
        self, table: Json, token_id: int, score: TokenLogprob | None, offset: int, *, first: bool = False
    ) -> bytes:
        data = self._engine.token_bytes(token_id, first=first)
        table["tokens"].append(_spelling(data))
        table["token_logprobs"].append(None if score is None else max(score.logprob, _LOWEST))
        table["top_logprobs"].append(None if score is None else self._ranking(score, first))
        table["text_offset"].append(offset)
        return data

    def _ranking(self, score: TokenLogprob, first: bool) -> dict[str, float]:
        """The likeliest tokens and the one that came, best first. That one has first claim on a shared spelling."""
        ranking: dict[str, float] = {}
        for token_id, logprob in {score.token_id: score.logprob, **dict(score.alternatives)}.items():
            key = _spelling(self._engine.token_bytes(token_id, first=first))
            ranking[f"token_id:{token_id}" if key in ranking else key] = max(logprob, _LOWEST)
        return dict(sorted(ranking.items(), key=lambda item: -item[1]))
