"""The sets of values that a class may have been built with, each ranked by how likely it is that training used it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from enum import IntEnum
from itertools import product
from typing import Any, NamedTuple

from engines.files import manifest
from engines.finding.expressions import UNKNOWN
from engines.finding.makers import Maker
from engines.finding.records import Records, Value, Values
from engines.finding.tables import Table, Tables
from engines.scripts.reading import Code, words_in


class Rank(IntEnum):
    PASSED_IN_TRAINING = 0
    IN_TRAINING_FILE = 1
    ELSEWHERE = 2
    DEFAULTS = 3


class Recipe(NamedTuple):
    rank: Rank
    values: Values


def recipes(maker: Maker, code: Code, tables: Tables, records: Records, sizes: Mapping[str, Any]) -> Iterator[Recipe]:
    """The code's values, under those that were recorded, under those of terrarium.toml."""
    calls = list(tables.calls(maker.target, list(maker.arguments)))
    passed = {variable for call in calls if call.file in code.training_files for variable in call.passes}
    classless = maker.config_name and not maker.config_class
    wanted = set(maker.defaults) | (set(words_in(code.nodes[maker.candidate.file])) if classless else set())

    def ranked(table: Table, is_call: bool) -> Recipe:
        in_training = table.file in code.training_files
        rank = Rank.IN_TRAINING_FILE if in_training else Rank.ELSEWHERE
        rank = Rank.PASSED_IN_TRAINING if (is_call and in_training) or table.variable in passed - {""} else rank
        values = {name: value for name, value in table.values.items() if name != maker.config_name}
        if table.open:  # any default may have been replaced
            source = f"the defaults in {maker.candidate.file}"
            known = {
                name: value
                for name, value in maker.defaults.items()
                if name in maker.arguments | maker.config_arguments
            }
            values = {name: Value(value, source, overridable=True) for name, value in known.items()} | values
        return Recipe(Rank.DEFAULTS if table.open and not table.values else rank, values)

    own = [ranked(call, is_call=not maker.config_name) for call in calls]
    loose = [Table(file, values) for file, values in records.presets() if len(wanted & values.keys()) > 1]
    if maker.config_name or any(call.open for call in calls) or not calls:
        loose += tables.dictionaries(wanted)
    settings = [
        Recipe(r.rank, {k: v for k, v in r.values.items() if k in wanted or classless})
        for r in (ranked(table, False) for table in loose)
    ]
    if maker.config_class:
        made = tables.calls(maker.config_class, list(maker.config_arguments))
        settings += [ranked(table, is_call=True) for table in made]
    settings.append(Recipe(Rank.DEFAULTS, {}))
    if maker.config_name:
        best = [each.values for each in own if each.rank == min(other.rank for other in own)] or [{}]
        found = [Recipe(each.rank, each.values | values) for each, values in product(settings, best)]
    else:
        found = own + settings

    recorded = {name: value for name in wanted if (value := records.get(name)) and name != maker.config_name}
    if classless:
        recorded = records.values | recorded
    elif maker.takes_any and not maker.config_name:
        recorded |= {name: records.values[name] for name in records.keywords}
    stated = {name: Value(value, manifest.NAME) for name, value in sizes.items()}
    seen, record_sources = set(), {each.source for each in records.values.values()}
    for rank, values in sorted(found, key=lambda recipe: recipe.rank):
        # A call may have worked on what it read from the records. A project's shared file may be another run's.
        worked = {name: each for name, each in values.items() if each.source in record_sources}
        disputed = {
            name: replace(each, overridable=True)
            for name, each in recorded.items()
            if each.shared
            and rank == Rank.PASSED_IN_TRAINING
            and (own_value := values.get(name))
            and not own_value.overridable
            and own_value.value not in (UNKNOWN, each.value)
        }
        values = values | recorded | disputed | worked | stated
        if (key := repr(sorted((name, replace(each, source="")) for name, each in values.items()))) not in seen:
            seen.add(key)
            yield Recipe(rank, values)
