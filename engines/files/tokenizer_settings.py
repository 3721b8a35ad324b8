"""Gives a tokenizer the behaviour that lies in the files beside it: added tokens, spaces and the start token."""

from tokenizers import AddedToken

from engines.errors import CheckpointError, UnsupportedError
from engines.files.config import Config
from engines.files.model_files import ModelFiles
from engines.files.named_tokens import NamedTokens
from engines.files.tokenizer_classes import CLASSES, PLAIN, class_in_use, declared_class
from engines.text.hub_tokenizer import HubTokenizer
from engines.text.sentencepiece_tokenizer import SentencePieceTokenizer
from engines.text.tokenizer import Tokenizer

# transformers 4 added a start token for these classes unless told not to, so their models were trained with it.
_ONCE_STARTED = ("Llama", "CodeLlama", "Gemma")
_WRITE_WHOLE = (
    "Write a whole tokenizer.json with transformers: AutoTokenizer.from_pretrained(folder).save_pretrained(folder)."
)


class TokenizerSettings:
    def __init__(self, files: ModelFiles, config: Config, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._notes = tokenizer, files.notes
        self._settings = files.config("tokenizer_config.json")
        self._from_merges = isinstance(tokenizer, HubTokenizer) and tokenizer.is_guessed
        self._whole = isinstance(tokenizer, HubTokenizer) and not tokenizer.is_guessed
        self._declared = declared_class(self._settings, config)
        self._once_started = self._declared in _ONCE_STARTED if self._declared else "model_type" in config.values
        self._name = class_in_use(self._declared, config, whole=not self._from_merges)
        self._class = CLASSES.get(self._name, PLAIN)
        if self._class.spaces == "pieces" and isinstance(tokenizer, HubTokenizer) and tokenizer.byte_level:
            self._class = PLAIN  # DeepSeek and others call such a tokenizer Llama's
        self.tokens = NamedTokens(files, self._default_tokens())

    def apply(self, rows: int, template: str) -> None:
        """Changes the tokenizer in place. `rows` is the size of the model's vocabulary."""
        tokenizer = self._tokenizer
        if isinstance(tokenizer, HubTokenizer | SentencePieceTokenizer):  # other kinds are not transformers' to read
            self._check_class()
            self._set_rules(tokenizer)
            self._add_tokens(tokenizer, rows, template)
        self._set_start()
        tokenizer.splits_special = self._settings.flag("split_special_tokens")
        listed = (*self.tokens.numbered.values(), *self.tokens.roles.values(), *self.tokens.unnamed)
        used = {text for role, text in self.tokens.spellings.items() if role in template}
        used |= {token.content for token in listed if token.content in template}
        if lacking := sorted(text for text in used if text and tokenizer.token_id(text) is None):
            self._notes.append(f"Its template uses {', '.join(lacking)}, which it has no token for and reads as text.")

    def _default_tokens(self) -> dict[str, str]:
        tokenizer, defaults = self._tokenizer, dict(self._class.tokens)
        if self._name != self._declared:  # a guess from the architecture must not invent untrained tokens
            defaults = {role: text for role, text in defaults.items() if tokenizer.token_id(text) is not None}
        if isinstance(tokenizer, SentencePieceTokenizer) and self._class is PLAIN:
            return tokenizer.roles
        return defaults

    def _check_class(self) -> None:
        """Without a tokenizer.json, a class's rules are in its code alone."""
        tokenizer = self._tokenizer
        if self._whole or self._name in CLASSES:
            return
        if self._from_merges and (tokenizer.token_id("Ġ") is None or "qwen" in self._name.lower()):
            raise UnsupportedError(f"{tokenizer.name} is only part of this model's tokenizer. {_WRITE_WHOLE}")
        self._notes.append(
            f"Its tokenizer's class, {self._name}, is unknown here, so any rules of its own are missed. {_WRITE_WHOLE}"
        )

    def _set_rules(self, tokenizer: HubTokenizer | SentencePieceTokenizer) -> None:
        settings, kind = self._settings, self._class
        prefix = settings.flag("add_prefix_space") if "add_prefix_space" in settings.values else None
        if kind.spaces == "pieces":
            tokenizer.place_spaces(prefix, after_special=settings.flag("legacy"))
        elif isinstance(tokenizer, SentencePieceTokenizer):
            if not settings.flag("legacy", True):
                tokenizer.place_spaces(None, after_special=False)
        elif kind.spaces == "bytes":
            if self._from_merges:
                tokenizer.cut_words(kind.words, composes=kind.composes)
            if prefix is not None:
                tokenizer.prefix_words(prefix)

    def _add_tokens(self, tokenizer: HubTokenizer | SentencePieceTokenizer, rows: int, template: str) -> None:
        tokens = self.tokens
        named = {token.content: token for token in (*tokens.roles.values(), *tokens.unnamed) if token.content}
        added = {token.content: token for token in tokenizer.added.values()}
        if self._from_merges and self._declared:
            added = {}  # they were guessed from their spelling
        if isinstance(tokenizer, SentencePieceTokenizer) and self._class is not PLAIN:
            added |= {text: AddedToken(text, normalized=False) for text in tokenizer.user_defined()}
        # A named token's flags give way to tokenizer.json's, and to SentencePiece's unless extra tokens are listed.
        if self._from_merges or (tokens.unnamed and not self._whole):
            added |= {text: token for text, token in named.items() if text in added}
        size, ids = tokenizer.size, {}
        for at, token in tokens.numbered.items():
            text = token.content
            if not text or (at >= rows and text not in template and tokenizer.token_id(text) is None):
                continue
            if not self._whole or tokenizer.token_id(text) is None:
                ids[text], size = at, max(size, at + 1)
            if tokens.is_current or text not in added or not self._whole:
                added[text] = _changed(token, normalized=False) if text in named and not tokens.is_current else token
        for text, token in named.items():
            is_new = text not in added and tokenizer.token_id(text) is None
            if is_new and size >= rows:
                continue
            size += is_new
            # A padding token such as "!" must not vanish from replies.
            added[text] = _changed(added.get(text, token), special=len(text) > 1 or text in tokenizer.special)
        tokenizer.set_added(list(added.values()))
        for text, at in ids.items():
            if (found := tokenizer.token_id(text)) != at:
                clash = f"{tokens.numbered_in.name} gives {text} the id {at}, but it would be {found}"
                raise CheckpointError(
                    f"{tokenizer.name} is only part of this model's tokenizer, or another model's: {clash}. "
                    "Copy all of the tokenizer's files again from where the model was trained."
                )

    def _set_start(self) -> None:
        tokenizer, settings = self._tokenizer, self._settings
        stated, wanted = "add_bos_token" in settings.values, settings.flag("add_bos_token")
        source, text = f"add_bos_token in {settings.name}", self.tokens.spellings.get("bos_token")
        start = tokenizer.token_id(text) if text else None
        if self._whole:
            if stated and wanted != bool(tokenizer.start):
                self._notes.append(
                    f"{source} is {str(wanted).lower()}, but tokenizer.json adds {'no' if wanted else 'a'} start "
                    "token. As in transformers, tokenizer.json decides."
                )
        elif self._class.always_starts and start is not None:
            tokenizer.start_with([start], f"the tokenizer's class, {self._name}")
        elif stated:
            tokenizer.start_with([start] if wanted and start is not None else [], source)
            if wanted and start is None:
                self._notes.append(f"{source} is true, but no start token is added. Name a bos_token that it has.")
        elif isinstance(tokenizer, SentencePieceTokenizer) and self._once_started and not tokenizer.start:
            tokenizer.start_with([] if start is None else [start], tokenizer.name, inferred=start is not None)


def _changed(token: AddedToken, **flags: bool) -> AddedToken:
    return AddedToken(**{**token.__getstate__(), **flags})
