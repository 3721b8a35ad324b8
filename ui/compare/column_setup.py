"""A column's model and settings, as the browser holds them and as a link carries them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any
from urllib.parse import parse_qsl, quote

from pydantic import BaseModel, BeforeValidator

from engines import Catalog, RequestError
from hosting.conversation import Text
from hosting.limits import LimitError
from ui.kit.links import MAX_QUERY_CHARACTERS, Link, parse_link
from ui.kit.sampling_controls import SLIDERS, read_choice
from ui.kit.turns import ModelChoice

MIN_COLUMNS, MAX_COLUMNS = 2, 4
# Pydantic would check a length only after validating every item.
_FEW = BeforeValidator(lambda value: None if isinstance(value, dict) and len(value) > 50 else value)


class ColumnSetup(BaseModel):
    model: Text
    settings: Annotated[dict[Text, int | float | Text], _FEW] = {}  # only what the visitor set

    @property
    def system(self) -> str:
        return str(self.settings.get("system", ""))

    def choice(self, catalog: Catalog) -> ModelChoice:
        """Raises `EngineError` for what the page's controls could not have produced."""
        moved = {name: value for name, value in self.settings.items() if name != "system"}
        for name, value in moved.items():
            if slider := SLIDERS.get(name):
                if isinstance(value, str) or not slider.lowest <= value <= slider.highest:
                    raise RequestError(f"{slider.label} must be a number from {slider.lowest} to {slider.highest}.")
            elif name not in ("seed", "chat_format"):
                raise RequestError(f"There is no setting {name[:40]!r}.")
        return read_choice(catalog[self.model].id, moved)


def link_query(columns: Sequence[ColumnSetup], prompt: str, catalog: Catalog) -> str:
    """Settings that every column shares are ordinary ones. If they differ, each column gets a `column=` query."""
    links = []
    for column in columns:
        choice = column.choice(catalog)
        links.append(
            Link(tab="compare", sampling=choice.sampling, chat_format=choice.chat_format, system=column.system)
        )
    same = all(link == links[0] for link in links)
    models = tuple(column.model for column in columns)
    query = replace(links[0] if same else Link(tab="compare"), models=models, prompt=prompt).query()
    if not same:
        query += "".join(f"&column={quote(link.query().partition('&')[2], safe='=')}" for link in links)
    if len(query) > MAX_QUERY_CHARACTERS:
        raise LimitError(f"This link would pass the limit of {MAX_QUERY_CHARACTERS:,} characters. Shorten the text.")
    return query


def linked_columns(link: Link, column_queries: Sequence[str], catalog: Catalog) -> tuple[list[ColumnSetup], list[str]]:
    """The columns that a link asks for, and what had to be left out of it."""
    problems = [f"Compare shows at most {MAX_COLUMNS} models."] if len(link.models) > MAX_COLUMNS else []
    columns = []
    for index, model in enumerate(fill_columns(link.models[:MAX_COLUMNS], catalog)):
        own = parse_link(parse_qsl(column_queries[index]) if index < len(column_queries) else ())
        problems += own.problems
        columns.append(ColumnSetup(model=model, settings=_settings(link) | _settings(own)))
    return columns, problems


def fill_columns(models: Sequence[str], catalog: Catalog) -> list[str]:
    """`models`, and then enough of the catalog's others to make a comparison."""
    offered = dict.fromkeys([catalog.default.id, *(entry.id for entry in catalog)])  # a run's default is its last step
    spare = [model for model in offered if model not in models] + [catalog.default.id]
    return [*models, *spare][: max(MIN_COLUMNS, len(models))]


def _settings(link: Link) -> dict[str, Any]:
    return {
        "chat_format" if name == "format" else name: value for name, value in link.setup().items() if name != "model"
    }
