"""A GGUF file's vocabulary, template and end tokens, as the files in which transformers would have saved them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from engines.errors import UnsupportedError


class _Splitting(NamedTuple):
    """How byte-level BPE cuts text before it merges. A file holds only the name of its rules."""

    patterns: tuple[str, ...]
    composes: bool = False  # NFC, which the original tokenizer applies and llama.cpp leaves out
    whole_words: bool = False  # a piece that is in the vocabulary is taken without merging
    starts: bool = False  # with the start token, unless the file says


_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_GPT4 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_SPLITTINGS = {
    name: splitting
    for names, splitting in {
        ("gpt-2", "phi-2"): _Splitting((_GPT2,)),
        ("mpt", "olmo"): _Splitting((_GPT2,), composes=True),
        ("smollm", "starcoder", "refact"): _Splitting((r"\p{N}", _GPT2)),
        ("llama-bpe", "llama3", "llama-v3"): _Splitting((_GPT4 % r"\p{N}{1,3}",), whole_words=True, starts=True),
        ("qwen2", "deepseek-r1-qwen"): _Splitting((_GPT4 % r"\p{N}",), composes=True),
    }.items()
    for name in names
}
_SAMPLING = {"temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}
_SAMPLING |= {"penalty_repeat": "repetition_penalty"}
_SPACE = "▁"


class GgufText:
    def __init__(self, name: str, metadata: Mapping[str, Any]) -> None:
        self._name, self._metadata = name, metadata
        self._tokens: list[str] = self._get("tokens", [])
        self._is_sentencepiece = self._get("model") == "llama"
        self._splitting = _SPLITTINGS.get(str(self._get("pre")))
        usual = {"unknown": 0, "bos": 1, "eos": 2} if self._is_sentencepiece else {}
        roles = ("unknown", "bos", "eos", "eot", "eom", "padding")
        ids = {role: self._get(f"{role}_token_id", usual.get(role)) for role in roles}
        self._ids = {role: token for role, token in ids.items() if token in range(len(self._tokens))}
        starts = self._is_sentencepiece or bool(self._splitting and self._splitting.starts)
        self._starts = self._get("add_bos_token", starts) and "bos" in self._ids

    def token_ids(self) -> dict[str, Any]:
        """These belong in `config.json`."""
        ends = [self._ids[role] for role in ("eos", "eot", "eom") if role in self._ids]
        return {"bos_token_id": self._ids.get("bos"), "eos_token_id": ends}

    def generation_config(self) -> dict[str, Any]:
        given = {ours: self._metadata.get(f"general.sampling.{key}") for key, ours in _SAMPLING.items()}
        return {key: round(value, 6) for key, value in given.items() if value is not None}  # they were float32

    def tokenizer_config(self) -> dict[str, Any]:
        roles = {"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}
        return {key: self._tokens[self._ids[role]] for role, key in roles.items() if role in self._ids} | {
            "tokenizer_class": "PreTrainedTokenizerFast",  # which takes tokenizer.json as it is written
            "add_bos_token": self._starts,
            "chat_template": self._metadata.get("tokenizer.chat_template"),
        }

    def tokenizer(self) -> str:
        """The text of `tokenizer.json`."""
        if self._get("model") not in ("gpt2", "llama") or not self._tokens:
            raise self._unsupported("model")
        kinds = self._get("token_type") or [TokenType.NORMAL] * len(self._tokens)
        pairs = list(zip(self._tokens, kinds, strict=True))
        while pairs[-1][1] == TokenType.UNUSED:  # these pad the vocabulary to the head's size
            pairs.pop()
        vocab = {token: index for index, (token, _) in enumerate(pairs)}
        tokenizer = self._sentencepiece(vocab, kinds) if self._is_sentencepiece else self._byte_level(vocab)
        tokenizer.add_tokens(
            [
                AddedToken(token, special=kind != TokenType.USER_DEFINED, normalized=False)
                for token, kind in pairs
                if kind in (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)
            ]
        )
        if self._starts:
            start = {"id": "start", "ids": [self._ids["bos"]], "tokens": [self._tokens[self._ids["bos"]]]}
            tokenizer.post_processor = processors.TemplateProcessing(single="start $A", special_tokens=[start])
        return tokenizer.to_str()

    def _byte_level(self, vocab: dict[str, int]) -> Tokenizer:
        if (splitting := self._splitting) is None:
            raise self._unsupported("pre")
        if not self._get("merges"):
            raise self._unsupported("merges")
        merges = [tuple(merge.split(" ")) for merge in self._get("merges")]
        tokenizer = Tokenizer(models.BPE(vocab, merges, ignore_merges=splitting.whole_words))
        if splitting.composes:
            tokenizer.normalizer = normalizers.NFC()
        splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in splitting.patterns]
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence([*splits, as_bytes]), decoders.ByteLevel()
        return tokenizer

    def _sentencepiece(self, vocab: dict[str, int], kinds: list[int]) -> Tokenizer:
        if len(scores := self._get("scores", [])) != len(self._tokens):
            raise self._unsupported("scores")
        unknown = self._ids.get("unknown", 0)
        pieces = [piece for piece, index in vocab.items() if kinds[index] == TokenType.NORMAL]
        # A file does not say which of SentencePiece's models it was. BPE's scores are ranks, and Unigram's are not.
        if all(float(scores[vocab[piece]]).is_integer() for piece in pieces):
            pieces.sort(key=lambda piece: -scores[vocab[piece]])
            cuts = ((piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece)))
            merges = [(left, right) for left, right in cuts if left in vocab and right in vocab]
            model = models.BPE(vocab, merges, unk_token=self._tokens[unknown], fuse_unk=True, byte_fallback=True)
            tokenizer = Tokenizer(model)
        else:
            scored = list(zip(self._tokens[: max(vocab.values()) + 1], scores, strict=False))
            tokenizer = Tokenizer(models.Unigram(scored, unknown, byte_fallback=True))
        spaced = self._get("add_space_prefix", True)
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend(_SPACE)] * spaced + [normalizers.Replace(" ", _SPACE)]
        )
        steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
        tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * spaced)
        return tokenizer

    def _get(self, key: str, default: Any = None) -> Any:
        return self._metadata.get(f"tokenizer.ggml.{key}", default)

    def _unsupported(self, key: str) -> UnsupportedError:
        value, key = self._get(key), f"`tokenizer.ggml.{key}`"
        cause = f"sets {key} to {value!r:.80}, which is not implemented" if value else f"has no {key}"
        return UnsupportedError(
            f"{self._name} {cause}, so its tokenizer cannot be rebuilt. Name the original's in a terrarium.toml "
            'beside it: tokenizer = "owner/repo", or a file such as "tokenizer.json".'
        )
