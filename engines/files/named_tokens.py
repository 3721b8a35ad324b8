"""The special and added tokens that a hub folder lists beside its tokenizer, in three files and several spellings."""

from collections.abc import Mapping
from typing import Any

from tokenizers import AddedToken

from engines.files.config import Config
from engines.files.model_files import ModelFiles

# transformers numbers the tokens that a vocabulary lacks in this order.
_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_GROUPS = ("additional_special_tokens", "extra_special_tokens", "model_specific_special_tokens")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class NamedTokens:
    def __init__(self, files: ModelFiles, defaults: Mapping[str, str]) -> None:
        settings, older = files.config("tokenizer_config.json"), files.config("special_tokens_map.json")
        #: Whether `numbered` is the newer list, which outranks the older files and tokenizer.json's own flags.
        self.is_current = "added_tokens_decoder" in settings.values
        self.numbered_in = settings if self.is_current else files.config("added_tokens.json")
        self.numbered = _numbered(self.numbered_in, self.is_current)
        self.unnamed: list[AddedToken] = []  # special, but without a role
        roles: dict[str, AddedToken | None] = dict.fromkeys(_ROLES)
        for layer in (
            (older, Config("", defaults), settings) if self.is_current else (Config("", defaults), settings, older)
        ):
            roles |= dict.fromkeys(layer.nulls & roles.keys()) | self._read(layer)
        self.roles = {role: token for role, token in roles.items() if token is not None}

    @property
    def spellings(self) -> dict[str, str]:
        """A chat template's variables."""
        return {role: token.content for role, token in self.roles.items()}

    def _read(self, file: Config) -> dict[str, AddedToken]:
        roles = {
            key: _token(file, key, value, special=True)
            for key, value in file.values.items()
            if key in _ROLES or (key.endswith("_token") and (isinstance(value, str) or _is_token(value)))
        }
        for key in _GROUPS:
            if isinstance(group := file.get(key, []), list):
                self.unnamed += [_token(file, key, value, special=True) for value in group]
            elif isinstance(group, dict):
                roles |= {role: _token(file, key, value, special=True) for role, value in group.items()}
            else:
                raise file.invalid(key, "a list of tokens")
        return roles


def _numbered(file: Config, is_current: bool) -> dict[int, AddedToken]:
    key = "added_tokens_decoder"
    listed = file.section(key).values.items() if is_current else [(at, text) for text, at in file.values.items()]
    numbered = {}
    for at, value in listed:
        if not str(at).isdecimal():
            raise file.invalid(key, "a table of tokens by their ids") if is_current else file.invalid(value, "an id")
        numbered[int(at)] = _token(file, key, value)
    return dict(sorted(numbered.items()))


def _is_token(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("content"), str)


def _token(file: Config, key: str, value: Any, **given: bool) -> AddedToken:
    if isinstance(value, str):
        return AddedToken(value, **given)
    if not _is_token(value):
        raise file.invalid(key, 'text in quotes, or a table with "content", for each token')
    flags = Config(f"`{key}` of {file.name}", value)
    return AddedToken(value["content"], **{flag: flags.flag(flag) for flag in _FLAGS if flag in flags.values} | given)
