"""Tokenizers run by the `tokenizers` library: `tokenizer.json`, or a vocabulary with its merges."""

import re
import secrets
from collections.abc import Sequence
from pathlib import Path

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


class HubTokenizer(Tokenizer):
    def __init__(self, name: str, inner: tokenizers.Tokenizer, extra_special: Sequence[str] = ()) -> None:
        inner.no_padding()
        inner.no_truncation()
        inner.add_special_tokens([token for token in extra_special if inner.token_to_id(token) is None])
        self._added = inner.get_added_tokens_decoder()
        special = {index: token for index, token in self._added.items() if token.special}
        unknown = getattr(inner.model, "unk_token", None) or "<unk>"
        size = max(inner.get_vocab().values()) + 1
        super().__init__(name, size, {token.content: i for i, token in special.items()}, inner.token_to_id(unknown))

        # Special tokens are written as secret aliases and their usual spelling is plain text. The prompt is still
        # encoded in one piece, so the rules for spaces around special tokens hold.
        secret = secrets.token_hex(8)
        self._alias = {index: f"<{secret}{index}>" for index in special}
        inner.add_tokens(
            [
                AddedToken(self._alias[index], lstrip=token.lstrip, rstrip=token.rstrip, normalized=token.normalized)
                for index, token in special.items()
            ]
        )
        inner.encode_special_tokens = True
        self._real_id = {inner.token_to_id(alias): index for index, alias in self._alias.items()}
        self._inner = inner
        decoder = repr(inner.decoder)
        self._byte_level, self._byte_fallback = "ByteLevel" in decoder, "ByteFallback" in decoder
        self.start_with(_added_before(inner), name)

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
        return cls(name, inner, extra_special)

    def space_only_at_the_start(self) -> None:
        """Older Llama files also put a space after every special token, which `legacy: false` turns off."""
        if "Prepend" in repr(self._inner.normalizer):
            self._inner.normalizer = normalizers.Sequence([])
            self._inner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)

    def _encode(self, parts: Parts) -> list[int]:
        text = "".join(part if isinstance(part, str) else self._alias[part] for part in parts)
        # The batch form releases the GIL, so a long prompt does not pause the decode loop.
        (encoding,) = self._inner.encode_batch_fast([text], add_special_tokens=False)
        return [self._real_id.get(token, token) for token in encoding.ids]

    def token_id(self, text: str) -> int | None:
        return self._inner.token_to_id(text)

    def _spelling(self, token: int) -> str:
        return self._inner.id_to_token(token) or ""

    def _token_bytes(self, token: int, first: bool) -> bytes:
        spelling, decoder = self._spelling(token), self._inner.decoder
        if self._byte_level:
            is_bytes = token not in self._added and all(character in _BYTE_OF for character in spelling)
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


def _added_before(inner: tokenizers.Tokenizer) -> list[int]:
    """What the tokenizer puts before a text. What it puts after one would end a prompt that is to be continued."""
    text, mark = tokenizers.Encoding(), 2**31
    text.pad(1, pad_id=mark)  # a text of one token, whatever the vocabulary can spell
    ids = inner.post_process(text).ids
    return ids[: ids.index(mark)]
