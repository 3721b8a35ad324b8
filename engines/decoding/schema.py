"""Holds a reply to a JSON schema, by masking the tokens that llguidance rules out."""

import json
from collections.abc import Collection, Mapping
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from engines.errors import RequestError
from engines.text.tokenizer import Tokenizer

# Left free, small models fill their token budget with whitespace.
_OPTIONS: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": False}


class _Vocabulary:
    """Our tokenizer as llguidance wants it, with an end token of its own added, since a model may have none."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self.eos_token_id = tokenizer, tokenizer.size
        self.tokens = [*tokenizer.all_token_bytes(), b"<end>"]
        special = {*tokenizer.special.values(), tokenizer.unknown_id, self.eos_token_id}
        self.special_token_ids = [token for token, data in enumerate(self.tokens) if token in special or not data]
        self._ids = {data: token for token, data in enumerate(self.tokens) if data and token not in special}

    def __call__(self, data: bytes) -> list[int]:
        """Tokens for text that the schema forces. It comes mid-reply, so it must not gain a leading space."""
        ids = self._tokenizer.encode_parts(["\n" + data.decode(errors="ignore")], add_start=False)
        for start in range(min(len(ids), 4)):
            if b"".join(self.tokens[token] for token in ids[start:]) == data:
                return ids[start:]
        ids, longest = [], 4 * self._tokenizer.longest_token
        while size := next((size for size in range(min(len(data), longest), 0, -1) if data[:size] in self._ids), 0):
            ids.append(self._ids[data[:size]])
            data = data[size:]
        return ids


class Schemas:
    """A model's compiled schemas. Making it takes a fraction of a second, so keep it."""

    def __init__(self, tokenizer: Tokenizer, stop_ids: Collection[int]) -> None:
        self._vocabulary = LLTokenizer(TokenizerWrapper(_Vocabulary(tokenizer)), slices=LLTokenizer.json_slices())
        self._stop_ids = [token for token in stop_ids if 0 <= token < tokenizer.size]
        self._in_use: WeakValueDictionary[str, SchemaGuard] = WeakValueDictionary()

    def compile(self, schema: Mapping[str, Any]) -> "SchemaGuard":
        """Requests in progress share the result, and each reply follows a `fork` of it."""
        try:
            if guard := self._in_use.get(text := json.dumps(schema, allow_nan=False)):
                return guard
            grammar = LLMatcher.grammar_from_json_schema(text, overrides=_OPTIONS)
        except (TypeError, ValueError, RecursionError) as error:
            raise RequestError(f"The schema is not valid JSON: {error}") from error
        matcher = LLMatcher(self._vocabulary, grammar, log_level=0, limits=LLParserLimits(verbose_errors=False))
        if matcher.is_error():
            raise RequestError(f"The schema cannot be enforced: {_cause(matcher)}")
        return self._in_use.setdefault(text, SchemaGuard(matcher, self._vocabulary.eos_token, self._stop_ids))


class SchemaGuard:
    """Follows one reply."""

    def __init__(self, matcher: LLMatcher, size: int, stop_ids: list[int]) -> None:
        self._matcher, self._size, self._stop_ids = matcher, size, stop_ids

    def fork(self) -> "SchemaGuard":
        return SchemaGuard(self._matcher.deep_copy(), self._size, self._stop_ids)

    def allowed(self) -> np.ndarray:
        """Whether each token may come next."""
        bits = np.unpackbits(np.frombuffer(self._matcher.compute_bitmask(), np.uint8), bitorder="little").view(bool)
        bits[self._stop_ids] = bits[self._size]
        if self._matcher.is_error() or not bits[: self._size].any():
            raise RequestError(f"No token of this model fits the schema here ({_cause(self._matcher)}). Simplify it.")
        return bits[: self._size]

    def advance(self, token: int) -> bool:
        """Returns whether the value is complete."""
        if not self._matcher.consume_token(token):
            raise RequestError(f"The schema could not be followed ({_cause(self._matcher)}). Simplify it.")
        return self._matcher.is_stopped()


def _cause(matcher: LLMatcher) -> str:
    return matcher.get_error().strip().partition("\n")[0][:300] or "its vocabulary lacks a character"
