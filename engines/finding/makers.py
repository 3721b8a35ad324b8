"""Builds a class from one flat table of values, whether it takes them as arguments or in a configuration."""

import ast
import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import suppress
from typing import Any

import torch

from engines.finding import names
from engines.finding.candidates import Candidate, definitions_in
from engines.finding.expressions import UNKNOWN
from engines.finding.records import as_table
from engines.scripts.reading import words_in
from engines.scripts.running import Scripts


class MissingSetting(AttributeError, KeyError):
    def __init__(self, name: str) -> None:
        super().__init__(name)


class Settings(dict[str, Any]):
    """Stands for a configuration that has no class: a dictionary, parsed flags, or the like. It notes what is read."""

    def __init__(self, values: Mapping[str, Any] = {}, read: set[str] | None = None) -> None:
        super().__init__(values)
        vars(self)["_read"] = set() if read is None else read

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise MissingSetting(name)
        vars(self).get("_read", set()).add(name)
        value = super().__getitem__(name)
        return Settings(value) if type(value) is dict else value

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401  (that would not be noted)

    __getattr__ = __getitem__
    __setattr__ = dict.__setitem__


class Maker:
    def __init__(
        self,
        candidate: Candidate,
        target: Callable[..., Any],
        config_class: type | None = None,
        words: Set[str] = frozenset(),
    ) -> None:
        """Only those attributes of a configuration count which are among the code's `words`, not all of a library's."""
        self.candidate, self.target, self.config_class = candidate, target, config_class
        self.arguments, self.takes_any = _signature(target)
        self.config_name = _config_parameter(target)
        self.config_arguments, self._config_takes_any = _signature(config_class) if config_class else ({}, False)
        self._config_defaults = dict(self.config_arguments)
        if config_class:
            with suppress(Exception):  # it may need arguments
                attributes = (as_table(config_class()) or {}).items()
                self._config_defaults |= {
                    name: value for name, value in attributes if name in words - self.config_arguments.keys()
                }
        self.read: set[str] = set()  # from a configuration without a class

    @property
    def defaults(self) -> dict[str, Any]:
        """Every setting that the model takes, with UNKNOWN for those that must be given."""
        own = {name: value for name, value in self.arguments.items() if name != self.config_name}
        return dict.fromkeys(self.read, UNKNOWN) | self._config_defaults | own

    @property
    def takes_anything(self) -> bool:
        return self._config_takes_any if self.config_name else self.takes_any

    def derived(self, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """What a configuration works out from these values, such as a head's width from the model's."""
        with suppress(Exception):
            attributes = as_table(self._config(values)) if self.config_class else None
            return {name: value for name, value in (attributes or {}).items() if name not in values}
        return {}

    def inner_names(self, values: Mapping[str, Any]) -> set[str]:
        """The settings of the configurations within its own."""
        return {name for inner in (*values.values(), *self.derived(values).values()) for name in as_table(inner) or ()}

    def build(self, values: Mapping[str, Any]) -> torch.nn.Module:
        """`values` has only those that are not left to their defaults."""
        values = {name: _for_the_cpu(name, value) for name, value in values.items()}
        values |= {"device": "cpu"} if self.defaults.get("device") else {}
        loose = self.takes_any and not self.config_name
        arguments = {name: value for name, value in values.items() if name in self.arguments or loose}
        if self.config_name:
            arguments[self.config_name] = self._config(values)
        return self.target(**arguments)

    def _config(self, values: Mapping[str, Any]) -> Any:
        if not self.config_class:
            return Settings(values, self.read)
        own = {
            name: value for name, value in values.items() if name in self._config_defaults or name not in self.arguments
        }
        given = {name: value for name, value in own.items() if name in self.config_arguments or self._config_takes_any}
        config = _from_table(self.config_class, given)
        for name in own.keys() - given.keys():
            inner = (
                each for each in vars(config).values() if name in (as_table(each) or ()) and not isinstance(each, dict)
            )
            setattr(config if name in self._config_defaults else next(inner, config), name, own[name])
        return config


def makers(candidate: Candidate, scripts: Scripts, recorded: Mapping[str, Any]) -> Iterator[Maker]:
    """One for each class that its configuration may be of. `recorded` is what the checkpoint holds beside weights."""
    target = getattr(scripts.module(candidate.file), candidate.name)
    if isinstance(target, type) and not issubclass(target, torch.nn.Module):
        return
    if not (name := _config_parameter(target)):
        yield Maker(candidate, target)
        return
    parameter, words = _parameters(target)[name], set(words_in(scripts.code.nodes[candidate.file]))
    stated = [getattr(target, "config_class", None), *_annotated(parameter, scripts, candidate.file)]
    stated += [type(value) for value in (parameter.default, *recorded.values()) if _is_own(type(value), scripts)]
    if found := next((each for each in stated if isinstance(each, type) and not issubclass(each, Mapping)), None):
        yield Maker(candidate, target, found, words)
        return
    for file, node in definitions_in(scripts.code):
        if (
            names.CONFIG_CLASS.fullmatch(node.name)
            and node.name != candidate.name
            and not scripts.code.has_effects([ast.Call(ast.Name(node.name), [], [])])
        ):
            with suppress(Exception):  # a class that cannot be defined here was not the model's
                if isinstance(each := getattr(scripts.module(file), node.name), type):
                    yield Maker(candidate, target, each, words)
    yield Maker(candidate, target)


def _from_table(config_class: type, values: Mapping[str, Any]) -> Any:
    """A dataclass within it was saved as a dictionary."""
    fields = dataclasses.fields(config_class) if dataclasses.is_dataclass(config_class) else ()
    inner = {each.name: each.type for each in fields if dataclasses.is_dataclass(each.type)}
    nested = {
        name: _from_table(kind, values[name])
        for name, kind in inner.items()
        if isinstance(kind, type) and isinstance(values.get(name), dict)
    }
    return config_class(**{**values, **nested})


def _parameters(target: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    if not isinstance(target, type):
        return inspect.signature(target).parameters
    if hasattr(target, "model_fields") or issubclass(target, tuple):  # their arguments are not those of `__init__`
        return inspect.signature(target).parameters
    if target.__init__ in (object.__init__, torch.nn.Module.__init__):
        return {}
    return dict(list(inspect.signature(target.__init__).parameters.items())[1:])


def _signature(target: Callable[..., Any]) -> tuple[dict[str, Any], bool]:
    parameters = _parameters(target).values()
    named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    defaults = {each.name: UNKNOWN if each.default is each.empty else each.default for each in named}
    return defaults, any(each.kind is each.VAR_KEYWORD for each in parameters)


def _config_parameter(target: Callable[..., Any]) -> str:
    for name, parameter in _parameters(target).items():
        is_named = parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        spelling = getattr(parameter.annotation, "__name__", str(parameter.annotation))
        is_config = names.CONFIG.fullmatch(name) or (
            parameter.annotation is not parameter.empty and names.CONFIG_CLASS.match(spelling)
        )
        if is_named and is_config and not isinstance(parameter.default, int | float | str):
            return name
    return ""


def _annotated(parameter: inspect.Parameter, scripts: Scripts, file: str) -> list[Any]:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        found = [getattr(scripts.module(file), word, None) for word in re.findall(r"\w+", annotation)]
    else:
        found = [annotation, *getattr(annotation, "__args__", ())]
    return [each for each in found if _is_own(each, scripts) or hasattr(each, "to_dict")]


def _is_own(thing: Any, scripts: Scripts) -> bool:
    return isinstance(thing, type) and thing.__module__.startswith(scripts.prefix)


def _for_the_cpu(name: str, value: Any) -> Any:
    """The model is built in float32 on the CPU, and moved from there."""
    return "cpu" if name == "device" else torch.float32 if isinstance(value, torch.dtype) else value
