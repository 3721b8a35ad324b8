"""Tokenizers run by the `tokenizers` library: `tokenizer.json`, or a vocabulary with its merges."""

import json
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers

from engines.files.text import read_text
from engines.text.tokenizer import Parts, Tokenizer

# Byte-level BPE spells printable bytes as themselves, and the others as the characters from U+0100 up.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + index): byte for index, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_WINDOW, _SEAM = 65_536, 64  # characters, and tokens


class HubTokenizer(Tokenizer):
    is_guessed = False  # the files gave only a vocabulary and merges, so its rules and special tokens are a guess

    def __init__(self, name: str, inner: tokenizers.Tokenizer, extra_special: Sequence[str] = ()) -> None:
        inner.no_padding()
        inner.no_truncation()
        inner.add_special_tokens([token for token in extra_special if inner.token_to_id(token) is None])
        self._adopt(name, inner)
        self.start_with(_added_before(inner), name)

    def _adopt(self, name: str, inner: tokenizers.Tokenizer) -> None:
        self.added: dict[int, AddedToken] = inner.get_added_tokens_decoder()
        special = {index: token for index, token in self.added.items() if token.special}
        unknown = getattr(inner.model, "unk_token", None) or "<unk>"
        size = max(inner.get_vocab().values()) + 1
        super().__init__(name, size, {token.content: i for i, token in special.items()}, inner.token_to_id(unknown))

        # Special tokens are written as secret aliases and their usual spelling is plain text. The prompt is still
        # encoded in one piece, so the rules for spaces around special tokens hold.
        secret = secrets.token_hex(8)
        aliases = {
            (index, normalized): AddedToken(
                f"<{secret}{index}{'n' * normalized}>", lstrip=token.lstrip, rstrip=token.rstrip, normalized=normalized
            )
            for index, token in special.items()
            for normalized in {False, token.normalized}
        }
        inner.add_tokens(list(aliases.values()))
        inner.encode_special_tokens = True
        self._alias = {key: alias.content for key, alias in aliases.items()}
        self._real_id = {inner.token_to_id(alias): index for (index, _), alias in self._alias.items()}
        self._inner = inner
        decoder = repr(inner.decoder)
        self.byte_level, self._byte_fallback = "ByteLevel" in decoder, "ByteFallback" in decoder

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._inner.encode_special_tokens = True  # which the library's own pickle leaves out

    @classmethod
    def from_json(cls, name: str, text: str, extra_special: Sequence[str] = ()) -> "HubTokenizer":
        return cls(name, tokenizers.Tokenizer.from_str(text), extra_special)

    @classmethod
    def from_merges(
        cls, name: str, vocab: dict[str, int], merges: Path, extra_special: Sequence[str] = ()
    ) -> "HubTokenizer":
        """GPT-2's byte-level BPE over the given vocabulary. Tokens spelled `<|…|>` are special."""
        pairs: list[tuple[str, str]] = []
        for number, line in enumerate(read_text(merges).split("\n"), 1):
            # Only the header is a comment: "#" is also a character that merges.
            if (pair := line.split()) and (pairs or not pair[0].startswith("#version")):
                if len(pair) != 2:
                    raise ValueError(f"line {number} is not a pair of tokens")
                pairs.append((pair[0], pair[1]))
        inner = tokenizers.Tokenizer(models.BPE(vocab, pairs))
        inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        inner.decoder = decoders.ByteLevel()
        inner.add_special_tokens([token for token in vocab if re.fullmatch(r"<\|\w+\|>", token)])
        tokenizer = cls(name, inner, extra_special)
        tokenizer.is_guessed = True
        return tokenizer

    def set_added(self, tokens: Sequence[AddedToken]) -> None:
        """Make these the added tokens. New ones take the next ids."""
        if [token.__getstate__() for token in tokens] != [token.__getstate__() for token in self.added.values()]:
            self._rebuild(tokens)

    def cut_words(self, pattern: str | None, *, composes: bool) -> None:
        """Other rules for a bare vocabulary than GPT-2's."""
        if composes:
            self._inner.normalizer = normalizers.NFC()
        if pattern:
            words = pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")
            as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
            self._inner.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])

    def prefix_words(self, prefix: bool) -> None:
        """Whether byte-level BPE puts a space before a text."""
        for step in _steps(self._inner.pre_tokenizer):
            if isinstance(step, pre_tokenizers.ByteLevel):
                step.add_prefix_space = prefix

    def place_spaces(self, prefix: bool | None, *, after_special: bool) -> None:
        """Give a text in SentencePiece's spelling a first space unless it has one. With None, the file says whether."""
        inner = self._inner
        marks = [step for step in _steps(inner.pre_tokenizer) if isinstance(step, pre_tokenizers.Metaspace)]
        had = any(step.prepend_scheme != "never" for step in marks)
        older = [step for step in _steps(inner.normalizer) if "▁" in repr(step)]
        if is_older := bool(older) and inner.pre_tokenizer is None:  # its normalizer does what Metaspace now does
            had = any(isinstance(step, normalizers.Prepend) for step in older)
            others = [step for step in _steps(inner.normalizer) if repr(step) not in map(repr, older)]
            inner.normalizer = normalizers.Sequence(others)
            inner.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
            marks = [inner.pre_tokenizer]
        prefix = had if prefix is None else prefix
        for step in marks:
            step.prepend_scheme = "never" if not prefix else "always" if after_special else "first"
        if marks and prefix != had:
            steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
            inner.decoder = decoders.Sequence([*steps, decoders.Strip(" ", int(prefix), 0)])
        if is_older or prefix != had:
            self._rebuild(list(self.added.values()))

    def _rebuild(self, tokens: Sequence[AddedToken]) -> None:
        """The library cannot take back a token, and the aliases hold the next ids."""
        inner = tokenizers.Tokenizer.from_str(json.dumps(json.loads(self._inner.to_str()) | {"added_tokens": []}))
        inner.add_tokens(list(tokens))
        start, source, inferred = self.start, self.start_source, self.start_inferred
        self._adopt(self.name, inner)
        self.start_with(start, source, inferred=inferred)

    def _encode(self, parts: Parts) -> list[int]:
        special = [part for part in parts if isinstance(part, int)]
        ids = self._encode_aliased(parts, normalized=True)
        # A normalizer that prepends a space hides a `normalized` token that follows a word.
        if special and sum(token in self._real_id for token in ids) < len(special):
            ids = self._encode_aliased(parts, normalized=False)
        return [self._real_id.get(token, token) for token in ids]

    def _encode_aliased(self, parts: Parts, *, normalized: bool) -> list[int]:
        text = "".join(
            part if isinstance(part, str) else self._alias[part, normalized and self.added[part].normalized]
            for part in parts
        )
        # How a unigram model cuts a word depends on all of it, however long it is.
        if len(text) > _WINDOW and not isinstance(self._inner.model, models.Unigram):
            return self._encode_in_windows(text)
        # The batch form releases the GIL, so a long prompt does not pause the decode loop.
        (encoding,) = self._inner.encode_batch_fast([text], add_special_tokens=False)
        return encoding.ids

    def _encode_in_windows(self, text: str) -> list[int]:
        """The library takes up to 300 bytes for each character. Windows overlap, and are joined where they agree."""

        def tokens(start: int, size: int) -> list[tuple[int, int]]:
            """(where it starts in the text, id)"""
            (encoding,) = self._inner.encode_batch([text[start : start + size]], add_special_tokens=False)
            return [(start + span[0], token) for span, token in zip(encoding.offsets, encoding.ids, strict=True)]

        ids: list[int] = []
        start, size, first, window = 0, _WINDOW, 0, tokens(0, _WINDOW)  # `first` is the first token not in `ids`
        while start + size < len(text):
            seam = window[-2 * _SEAM : -_SEAM]
            if len(window) > first + 4 * _SEAM:
                following = tokens(next_start := window[-3 * _SEAM][0], _WINDOW)
                if joins := [at for at in range(2 * _SEAM) if following[at : at + _SEAM] == seam]:
                    ids += (token for _, token in window[first : -2 * _SEAM])
                    start, size, first, window = next_start, _WINDOW, joins[0], following
                    continue
            window = tokens(start, size := 2 * size)
        return ids + [token for _, token in window[first:]]

    def token_id(self, text: str) -> int | None:
        return self._inner.token_to_id(text)

    def _spelling(self, token: int) -> str:
        if (added := self.added.get(token)) and added.special:
            return added.content  # the library would give it as normalized
        return self._inner.id_to_token(token) or ""

    def _token_bytes(self, token: int, first: bool) -> bytes:
        spelling, decoder = self._spelling(token), self._inner.decoder
        if self.byte_level:
            is_bytes = token not in self.added and all(character in _BYTE_OF for character in spelling)
            return bytes(_BYTE_OF[character] for character in spelling) if is_bytes else spelling.encode()
        if self._byte_fallback and (match := _BYTE_TOKEN.fullmatch(spelling)) and int(match[1], 16) > 0x7F:
            return bytes.fromhex(match[1])
        if decoder is None:  # the library then joins tokens with spaces, which suits words but not characters
            spaced = isinstance(self._inner.pre_tokenizer, pre_tokenizers.Whitespace | pre_tokenizers.WhitespaceSplit)
            return (" " * (spaced and not first) + spelling).encode()
        if isinstance(decoder, decoders.BPEDecoder):  # a word's last token carries the space after it
            return spelling.replace(decoder.suffix, " ").encode()
        if first:
            return decoder.decode([spelling]).encode()
        return decoder.decode(["a", spelling]).removeprefix("a").encode()


def _steps(stage: Any) -> list[Any]:
    """A normalizer or pre-tokenizer as a list, whose members can be changed in place."""
    is_several = isinstance(stage, normalizers.Sequence | pre_tokenizers.Sequence)
    return [] if stage is None else list(stage) if is_several else [stage]


def _added_before(inner: tokenizers.Tokenizer) -> list[int]:
    """What the tokenizer puts before a text. What it puts after one would end a prompt that is to be continued."""
    text, mark = tokenizers.Encoding(), 2**31
    text.pad(1, pad_id=mark)  # a text of one token, whatever the vocabulary can spell
    ids = inner.post_process(text).ids
    return ids[: ids.index(mark)]
